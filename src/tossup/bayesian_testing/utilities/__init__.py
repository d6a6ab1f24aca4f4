"""Helpers that bayesian-testing exposes."""

from tossup.bayesian_testing.utilities.logging import get_logger

__all__ = ["get_logger"]
