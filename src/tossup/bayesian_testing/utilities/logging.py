import logging


def get_logger(logger_name: str) -> logging.Logger:
    """The logger of that name. Unlike bayesian-testing's, this configures nothing.

    Parameters
    ----------
    logger_name : str
        As for `logging.getLogger`.

    Returns
    -------
    logging.Logger
        With its level and handlers untouched.
    """
    return logging.getLogger(logger_name)
