"""What the seven test classes share."""

from __future__ import annotations

import functools
import inspect
import logging
import warnings
from typing import TYPE_CHECKING, Any, ClassVar

from tossup._checks import ArmError
from tossup.bayesian_testing import _docstrings, _variants
from tossup.bayesian_testing._solvers import Answer, Options, tidy

if TYPE_CHECKING:
    from collections.abc import Callable

    from tossup.bayesian_testing._models import Model, Variant

_logger = logging.getLogger("tossup.bayesian_testing")


def signature(required: tuple[str, ...], optional: dict[str, Any]) -> inspect.Signature:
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
    _shown: ClassVar[list[str]]
    _rounds_sum = True
    _raw: ClassVar[inspect.Signature]
    _aggregated: ClassVar[inspect.Signature]

    def __init_subclass__(cls, model: Model | None = None) -> None:
        if model is None:
            return
        cls._model = model
        cls._shown = [name for name in model.statistics[:3] if name != "sum_values_2"]
        cls._raw = signature(("name", "data"), {**model.priors, "replace": True})
        cls._aggregated = signature(("name", *model.statistics), {**model.priors, "replace": True})
        for name in (*model.statistics, *model.priors):
            setattr(cls, plural(name), _listed(name))
        cls.add_variant_data = _declared(BaseDataTest.add_variant_data, model, cls._raw)  # type: ignore[method-assign]
        cls.add_variant_data_agg = _declared(BaseDataTest.add_variant_data_agg, model, cls._aggregated)  # type: ignore[method-assign]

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
        given = bind(self._raw, args, kwargs)
        self._add(**_variants.statistics(self._model, given.pop("data"), given["name"], self._states()), **given)

    def add_variant_data_agg(self, *args: Any, **kwargs: Any) -> None:
        """Add a variant from its statistics. With ``replace=False``, they add to those it already has."""
        self._add(**bind(self._aggregated, args, kwargs))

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
        self, sim_count: int = 20000, seed: Any = None, min_is_best: bool = False, interval_alpha: float = 0.95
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
        for row, mean, prob, loss, interval in zip(rows, tidy(means, 5), *answer.rounded(), strict=True):
            row["posterior_mean"], row["credible_interval"] = mean, interval
            row["prob_being_best"], row["expected_loss"] = prob, loss
        return rows

    def eval_simulation(
        self, sim_count: int = 20000, seed: Any = None, min_is_best: bool = False, interval_alpha: float = 0.95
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
        self, sim_count: int = 20000, seed: Any = None, min_is_best: bool = False, interval_alpha: float = 0.95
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
        self, sim_count: int = 20000, seed: Any = None, min_is_best: bool = False, interval_alpha: float = 0.95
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
        self, sim_count: int = 20000, seed: Any = None, min_is_best: bool = False, interval_alpha: float = 0.95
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
        self, sim_count: int = 20000, seed: Any = None, min_is_best: bool = False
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
            (row["sum_values"],) = tidy([row["sum_values"]], 5)
        for key, (total, count) in self._model.averages.items():
            (row[key],) = tidy([variant[total] / variant[count]], 5) if variant[count] else [None]
        return row


def _listed(name: str) -> property:
    return property(lambda self: [v[name] for v in self.data.values()], doc=f"Each variant's ``{name}``, as a list.")


def _declared(method: Callable[..., None], model: Model, accepted: inspect.Signature) -> Any:
    """A copy of `method` that shows one model's arguments to `help` and to editors."""

    @functools.wraps(method)
    def declared(self: BaseDataTest, *args: Any, **kwargs: Any) -> None:
        method(self, *args, **kwargs)

    parameters = [*signature(("self",), {}).parameters.values(), *accepted.parameters.values()]
    declared.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    declared.__doc__ = _docstrings.for_method(method.__doc__ or "", model, accepted.parameters)
    return declared


def bind(accepted: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    bound = accepted.bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise ValueError(f"a variant's name must be a string, not {name!r}")
