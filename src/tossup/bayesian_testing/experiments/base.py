"""What the seven test classes share.

A subclass names its model, as in ``class BinaryDataTest(BaseDataTest, model=BINARY)``. Its properties, and the
signatures and docstrings of its two `add_variant` methods, are then made from that model's statistics and priors.
"""

from __future__ import annotations

import functools
import inspect
import logging
import warnings
from typing import TYPE_CHECKING, Any, ClassVar

from tossup._checks import ArmError
from tossup.bayesian_testing import _docstrings, _variants
from tossup.bayesian_testing._solvers import Answer, Options, round_all

if TYPE_CHECKING:
    from collections.abc import Callable

    from tossup.bayesian_testing._models import Model, Variant
    from tossup.random import Seed

_logger = logging.getLogger("tossup.bayesian_testing")


def signature(required: tuple[str, ...], optional: dict[str, Any]) -> inspect.Signature:
    """A signature with these arguments. `optional` gives their defaults."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature(
        [inspect.Parameter(name, kind) for name in required]
        + [inspect.Parameter(name, kind, default=default) for name, default in optional.items()]
    )


def plural(name: str) -> str:
    """The name of the list that holds an argument's value for every variant."""
    return {"concentration": "concentrations", "prior": "prior_alphas"}.get(name, name.replace("_prior", "_priors"))


class BaseDataTest:
    """An experiment whose variants are added one by one. `data` holds their statistics and priors.

    Every statistic and prior is also a property that lists its value for each variant, such as ``totals``
    and ``a_priors``. Methods that evaluate take `sim_count` and `seed`, which only sampled models use.
    """

    _model: ClassVar[Model]
    _shown: ClassVar[list[str]]  # the statistics in a row of results
    _rounds_sum = True  # The package rounds "sum_values" in every model but Poisson.
    _raw_signature: ClassVar[inspect.Signature]
    _aggregated_signature: ClassVar[inspect.Signature]

    def __init_subclass__(cls, model: Model | None = None) -> None:
        if model is None:
            return
        cls._model = model
        cls._shown = [name for name in model.statistics if name not in ("sum_values_2", "sum_logs", "sum_logs_2")]
        cls._raw_signature = signature(("name", "data"), {**model.priors, "replace": True})
        cls._aggregated_signature = signature(("name", *model.statistics), {**model.priors, "replace": True})
        for name in (*model.statistics, *model.priors):
            setattr(cls, plural(name), _list_property(name))
        cls.add_variant_data = _with_signature(BaseDataTest.add_variant_data, model, cls._raw_signature)  # type: ignore[method-assign]
        cls.add_variant_data_agg = _with_signature(BaseDataTest.add_variant_data_agg, model, cls._aggregated_signature)  # type: ignore[method-assign]

    def __init__(self) -> None:
        self.data: dict[str, Variant] = {}

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> list[Any]: ...

    @property
    def variant_names(self) -> list[str]:
        """The variants' names, in the order in which they were added."""
        return list(self.data)

    def add_variant_data(self, *args: Any, **kwargs: Any) -> None:
        """Add a variant from its raw values. With ``replace=False``, they add to those it already has."""
        given = bind(self._raw_signature, args, kwargs)
        statistics = _variants.statistics(self._model, given.pop("data"), given["name"], self._states())
        self._add(**statistics, **given)

    def add_variant_data_agg(self, *args: Any, **kwargs: Any) -> None:
        """Add a variant from its statistics. With ``replace=False``, they add to those it already has."""
        self._add(**bind(self._aggregated_signature, args, kwargs))

    def _add(self, name: str, replace: bool, **given: Any) -> None:
        _check_name(name)
        variant = _variants.checked(self._model, given, name, self._states())
        if name in self.data:
            _logger.info("Variant %r exists, so its data are %s.", name, "replaced" if replace else "added to")
            if not replace:
                variant = _variants.merged(self._model, self.data[name], variant)
        self.data[name] = variant

    def delete_variant(self, name: str) -> None:
        """Remove a variant and its data.

        Parameters
        ----------
        name : str
            The variant's. An unknown name gives a warning.
        """
        _check_name(name)
        if self.data.pop(name, None) is None:
            warnings.warn(f"There is no variant {name!r} to delete.", stacklevel=2)

    def evaluate(
        self, sim_count: int = 20000, seed: Seed = None, min_is_best: bool = False, interval_alpha: float = 0.95
    ) -> list[dict[str, Any]]:
        """A row for each variant: its statistics, posterior mean, interval, chance to be best and loss.

        Parameters
        ----------
        sim_count : int
            Draws for each variant. The models that are integrated ignore it.
        seed : int or Generator, optional
            For those draws. By default, fresh entropy.
        min_is_best : bool
            Whether lower is better.
        interval_alpha : float
            The probability that each credible interval holds.

        Returns
        -------
        list of dict
            The keys are "variant", the model's statistics and averages, "posterior_mean", "credible_interval",
            "prob_being_best" and "expected_loss".
        """
        answer, means = self._solve(Options(sim_count, seed, min_is_best, interval_alpha))
        rows = list(map(self._observed, self.data, self.data.values()))
        for row, mean, prob, loss, interval in zip(rows, round_all(means, 5), *answer.rounded(), strict=True):
            row["posterior_mean"], row["credible_interval"] = mean, interval
            row["prob_being_best"], row["expected_loss"] = prob, loss
        return rows

    def eval_simulation(
        self, sim_count: int = 20000, seed: Seed = None, min_is_best: bool = False, interval_alpha: float = 0.95
    ) -> tuple[dict[str, Any], ...]:
        """The chances to be best, the expected losses and the credible intervals, each by variant.

        Parameters
        ----------
        sim_count : int
            As for `evaluate`.
        seed : int or Generator, optional
            As for `evaluate`.
        min_is_best : bool
            Whether lower is better.
        interval_alpha : float
            The probability that each interval holds.

        Returns
        -------
        chances, losses, intervals : dict
            As `probabs_of_being_best`, `expected_loss` and `credible_intervals` give them.
        """
        answer, _ = self._solve(Options(sim_count, seed, min_is_best, interval_alpha))
        return tuple(dict(zip(self.data, values, strict=True)) for values in answer.rounded())

    def probabs_of_being_best(
        self, sim_count: int = 20000, seed: Seed = None, min_is_best: bool = False, interval_alpha: float = 0.95
    ) -> dict[str, float]:
        """Each variant's chance to be best.

        Parameters
        ----------
        sim_count : int
            As for `evaluate`.
        seed : int or Generator, optional
            As for `evaluate`.
        min_is_best : bool
            Whether lower is better.
        interval_alpha : float
            As for `evaluate`. It does not affect this result.

        Returns
        -------
        dict of str to float
            By variant. They sum to 1, but for rounding.
        """
        return self.eval_simulation(sim_count, seed, min_is_best, interval_alpha)[0]

    def expected_loss(
        self, sim_count: int = 20000, seed: Seed = None, min_is_best: bool = False, interval_alpha: float = 0.95
    ) -> dict[str, float]:
        """Each variant's expected shortfall from the best.

        Parameters
        ----------
        sim_count : int
            As for `evaluate`.
        seed : int or Generator, optional
            As for `evaluate`.
        min_is_best : bool
            Whether lower is better.
        interval_alpha : float
            As for `evaluate`. It does not affect this result.

        Returns
        -------
        dict of str to float
            By variant, in the metric's own unit.
        """
        return self.eval_simulation(sim_count, seed, min_is_best, interval_alpha)[1]

    def credible_intervals(
        self, sim_count: int = 20000, seed: Seed = None, min_is_best: bool = False, interval_alpha: float = 0.95
    ) -> dict[str, list[float]]:
        """Each variant's equal-tailed interval.

        Parameters
        ----------
        sim_count : int
            As for `evaluate`.
        seed : int or Generator, optional
            As for `evaluate`.
        min_is_best : bool
            Whether lower is better.
        interval_alpha : float
            The probability that each interval holds.

        Returns
        -------
        dict of str to list of float
            The low and high ends, by variant.
        """
        return self.eval_simulation(sim_count, seed, min_is_best, interval_alpha)[2]

    def std_errors(
        self, sim_count: int = 20000, seed: Seed = None, min_is_best: bool = False
    ) -> dict[str, dict[str, float]]:
        """The Monte Carlo errors of each variant's chance and loss: 0 for the models that are exact.

        Parameters
        ----------
        sim_count : int
            As for `evaluate`.
        seed : int or Generator, optional
            As for `evaluate`.
        min_is_best : bool
            Whether lower is better.

        Returns
        -------
        dict of str to dict
            By variant, with the keys "prob_being_best" and "expected_loss".
        """
        answer, _ = self._solve(Options(sim_count, seed, min_is_best))
        errors = answer.std_error or ([0.0] * len(self.data),) * 2
        return {
            name: {"prob_being_best": prob, "expected_loss": loss}
            for name, prob, loss in zip(self.data, *errors, strict=True)
        }

    def _states(self) -> list[float]:
        return []

    def _solve(self, options: Options) -> tuple[Answer, list[float]]:
        if not self.data:
            return Answer([], [], [], []), []
        try:
            return self._model.solve(list(self.data.values()), options)
        except ArmError as error:
            raise ArmError(error.index, error.problem, self.variant_names) from None

    def _observed(self, name: str, variant: Variant) -> dict[str, Any]:
        """The statistics that a row shows, then their averages: None where there is nothing to average."""
        row: dict[str, Any] = {"variant": name}
        for key in self._shown:
            row[key] = variant[key]
        if self._rounds_sum and isinstance(row.get("sum_values"), float):
            row["sum_values"] = round_all([row["sum_values"]], 5)[0]
        for key, (total, count) in self._model.averages.items():
            row[key] = round_all([variant[total] / variant[count]], 5)[0] if variant[count] else None
        return row


def _list_property(name: str) -> property:
    return property(lambda self: [v[name] for v in self.data.values()], doc=f"Each variant's ``{name}``, as a list.")


def _with_signature(method: Callable[..., None], model: Model, accepted: inspect.Signature) -> Any:
    """A copy of `method` that shows one model's arguments to `help` and to editors."""

    @functools.wraps(method)
    def declared(self: BaseDataTest, *args: Any, **kwargs: Any) -> None:
        method(self, *args, **kwargs)

    parameters = [*signature(("self",), {}).parameters.values(), *accepted.parameters.values()]
    declared.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    declared.__doc__ = _docstrings.for_method(method.__doc__ or "", model, accepted.parameters)
    return declared


def bind(accepted: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments by name, with the defaults filled in."""
    bound = accepted.bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise ValueError(f"a variant's name must be a string, not {name!r}")
