import logging


def get_logger(logger_name: str) -> logging.Logger:
    """The logger of that name. Unlike bayesian-testing's, this configures nothing."""
    return logging.getLogger(logger_name)
