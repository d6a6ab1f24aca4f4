"""Evaluate variants from their statistics, or from a matrix of draws with a row for each."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._checks import Floats, real_array
from tossup.bayesian_testing import _docstrings
from tossup.bayesian_testing import _models as models
from tossup.bayesian_testing._solvers import Options, intervals, rank_rows, round_all
from tossup.bayesian_testing._variants import checked, checked_states
from tossup.bayesian_testing.experiments.base import bind, plural, signature
from tossup.bayesian_testing.utilities.common import check_list_lengths

if TYPE_CHECKING:
    from collections.abc import Callable, Sized

    from numpy.typing import ArrayLike

Result = tuple[list[float], list[float], list[list[float]]]


def _evaluator(
    name: str, model: models.Model, lists: dict[str, str], *, suffix: str = "", count_first: bool = False
) -> Callable[..., Result]:
    """Make one of the package's functions.

    `lists` maps its arguments to the model's statistics. The priors follow, with `suffix` on their names. With
    `count_first`, `sim_count` comes before the priors and not after them.
    """
    priors = {plural(prior) + suffix: prior for prior in model.priors}
    required = ("states", *lists) if model is models.DISCRETE else tuple(lists)
    count = {"sim_count": 20000}
    optional = count | dict.fromkeys(priors) if count_first else dict.fromkeys(priors) | count
    accepted = signature(required, {**optional, "seed": None, "min_is_best": False, "interval_alpha": 0.95})

    def evaluate(*args: Any, **kwargs: Any) -> Result:
        given = bind(accepted, args, kwargs)
        columns = {key: given[argument] for argument, key in lists.items()}
        columns |= {key: given[arg] for arg, key in priors.items() if given[arg] is not None and len(given[arg])}
        check_list_lengths(list(columns.values()))
        rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
        if not rows:
            return [], [], []
        states = checked_states(given["states"]) if "states" in given else []
        variants = [checked(model, model.priors | row, i, states) | {"states": states} for i, row in enumerate(rows)]
        answer, _ = model.solve(variants, Options(*(given[option] for option in Options._fields)))
        return answer.rounded()

    evaluate.__name__ = evaluate.__qualname__ = name
    evaluate.__doc__ = _docstrings.for_evaluator(model, accepted.parameters, lists | priors)
    evaluate.__signature__ = accepted  # type: ignore[attr-defined]
    return evaluate


_SUMS = {"totals": "totals", "sums": "sum_values"}

eval_bernoulli_agg = _evaluator(
    "eval_bernoulli_agg", models.BINARY, {"totals": "totals", "positives": "positives"}, suffix="_beta"
)
eval_normal_agg = _evaluator("eval_normal_agg", models.NORMAL, _SUMS | {"sums_2": "sum_values_2"}, count_first=True)
eval_delta_lognormal_agg = _evaluator(
    "eval_delta_lognormal_agg",
    models.DELTA_LOGNORMAL,
    {"totals": "totals", "non_zeros": "positives", "sum_logs": "sum_logs", "sum_logs_2": "sum_logs_2"},
    count_first=True,
)
eval_delta_normal_agg = _evaluator(
    "eval_delta_normal_agg",
    models.DELTA_NORMAL,
    {"totals": "totals", "non_zeros": "non_zeros", "sums": "sum_values", "sums_2": "sum_values_2"},
    count_first=True,
)
eval_numerical_dirichlet_agg = _evaluator(
    "eval_numerical_dirichlet_agg", models.DISCRETE, {"concentrations": "concentration"}
)
eval_poisson_agg = _evaluator("eval_poisson_agg", models.POISSON, _SUMS, suffix="_gamma")
eval_exponential_agg = _evaluator("eval_exponential_agg", models.EXPONENTIAL, _SUMS, suffix="_gamma")


def validate_bernoulli_input(totals: Sized, positives: Sized) -> None:
    """Raise ValueError unless the lists have the same length.

    Parameters
    ----------
    totals, positives : list
        Each variant's trials and successes. Only their lengths are checked.
    """
    check_list_lengths([totals, positives])


def _matrix(data: ArrayLike) -> Floats:
    draws = np.array(real_array(data, "data"))
    if draws.ndim != 2 or not draws.size or not np.isfinite(draws).all():
        raise ValueError("data must hold a row of finite draws for each variant")
    return draws


def estimate_probabilities(data: ArrayLike, min_is_best: bool = False) -> list[float]:
    """The share of columns that each row wins. Tied rows share the win.

    Parameters
    ----------
    data : array_like
        Finite draws, with shape ``(variants, draws)``.
    min_is_best : bool
        Whether lower is better.

    Returns
    -------
    list of float
        One for each variant.
    """
    chances, _ = rank_rows(_matrix(data), minimize=min_is_best)
    return round_all(chances.tolist(), 7)


def estimate_expected_loss(data: ArrayLike, min_is_best: bool = False) -> list[float]:
    """Each row's mean shortfall from the best of its column.

    Parameters
    ----------
    data : array_like
        Finite draws, with shape ``(variants, draws)``.
    min_is_best : bool
        Whether lower is better.

    Returns
    -------
    list of float
        One for each variant.
    """
    _, losses = rank_rows(_matrix(data), minimize=min_is_best)
    return round_all(losses.tolist(), 7)


def estimate_credible_intervals(data: ArrayLike, alpha: float) -> list[list[float]]:
    """Each row's equal-tailed interval.

    Parameters
    ----------
    data : array_like
        Finite draws, with shape ``(variants, draws)``.
    alpha : float
        The share of a row's draws that its interval holds.

    Returns
    -------
    list of list of float
        The low and high ends for each variant.
    """
    ends = intervals(_matrix(data), Options(interval_alpha=alpha).tail)
    return [round_all(list(pair), 7) for pair in zip(*ends, strict=True)]
