"""Helpers that bayesian-testing exposes."""

import logging

__all__ = ["get_logger"]


def get_logger(logger_name: str) -> logging.Logger:
    """The logger of that name. Unlike bayesian-testing's, this configures nothing."""
    return logging.getLogger(logger_name)
