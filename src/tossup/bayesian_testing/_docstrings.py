"""Numpydoc for the methods and functions that are made from the table of models."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from tossup.bayesian_testing._models import Model

_ALLOWED = {
    "binary": "0 or 1",
    "non-negative": "finite and not negative",
    "real": "finite",
    "states": "one of `states`",
}
_COMMON = {
    "name": ("str", "The variant's name."),
    "replace": ("bool", "Whether to replace a variant of that name. If false, the data add up and its priors stay."),
    "states": ("list of float", "The possible values, all different."),
    "sim_count": ("int", "Draws for each variant. The models that are integrated ignore it."),
    "seed": ("int or Generator, optional", "For those draws. By default, fresh entropy."),
    "min_is_best": ("bool", "Whether lower is better."),
    "interval_alpha": ("float", "The probability that each credible interval holds."),
}
_EVALUATION = """

Returns
-------
chances, losses : list of float
    Each variant's chance to be best, and its expected loss.
intervals : list of list of float
    The low and high ends of each variant's credible interval."""


def _entry(model: Model, key: str, *, listed: bool) -> tuple[str, str]:
    """An argument's type and description. `listed` says that it has an entry for each variant."""
    if key == "data":
        return "array_like", f"One value for each observation, which must be {_ALLOWED[model.allowed]}."
    if key in _COMMON:
        return _COMMON[key]
    kind = "list of float" if model.allowed == "states" else "float"
    if listed:
        kind = f"list of {kind}"
    if key not in model.priors:
        return kind, model.meanings[key]
    default = model.priors[key]
    return f"{kind}, optional", model.meanings[key] + ("" if default is None else f" The default is {default}.")


def _docstring(summary: str, entries: Mapping[str, tuple[str, str]]) -> str:
    lines = (f"{name} : {kind}\n    {meaning}" for name, (kind, meaning) in entries.items())
    return "\n".join([summary, "", "Parameters", "----------", *lines])


def for_method(summary: str, model: Model, arguments: Iterable[str]) -> str:
    """The docstring of a method that adds one variant."""
    return _docstring(summary, {name: _entry(model, name, listed=False) for name in arguments})


def for_evaluator(model: Model, arguments: Iterable[str], keys: Mapping[str, str]) -> str:
    """The docstring of a function of lists. `keys` gives the model's own name for each of those."""
    summary = "Evaluate variants from their statistics. Each statistic and prior is a list with an entry for each."
    entries = {name: _entry(model, keys.get(name, name), listed=True) for name in arguments}
    return _docstring(summary, entries) + _EVALUATION
