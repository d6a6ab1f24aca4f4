"""`decide`: the action with the least expected loss."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._checks import Floats, real_array
from tossup.comparison import expected_loss
from tossup.comparison.dispatch import DRAWS, Posterior
from tossup.comparison.draws import as_draws, draw_count
from tossup.decision.expectation import NotIntegrableError, expectation
from tossup.decision.regret import Regret, own_names, value_and_cost
from tossup.decision.report import Decision
from tossup.distributions import Distribution, LiftPrior, Parametric, Pooled
from tossup.distributions.lift_prior import with_lift_prior
from tossup.particles import Particles, Weights

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from tossup.random import Seed

Losses = Mapping[Any, Callable[[Any], "ArrayLike"]]

_PROBE_SIZE = 3  # the values on which a loss is called again, to see that it treats each by itself
_PROBE_TOLERANCE = 1e-6  # relative, since NumPy may round a short array differently from a long one


def decide(
    posterior: Posterior | Parametric | Mapping[str, Parametric],
    loss: Regret | Losses,
    *,
    lift_prior: LiftPrior | None = None,
    workers: int = 1,
    draws: int = DRAWS,
    rng: Seed = None,
) -> Decision:
    """Find the Bayes action.

    Parameters
    ----------
    posterior : distribution, Particles, array of draws, or mapping of names to distributions
        What is believed about the unknowns. The distributions in a mapping are independent.
    loss : Regret or mapping
        A `Regret` chooses among the arms, and takes whatever `expected_loss` does. A mapping gives each
        action's loss as a vectorised function, which returns one loss for each value that it is given.

        For a single distribution, the function gets a flat array of values and is integrated to 1e-8 of
        its expected size; a spike that covers under 0.04% of the probability, and under 1% of what lies
        beyond it, can be missed. For an array of distributions it gets draws with shape ``(draws, *batch)``, so
        arm 0 is ``p[:, 0]``; for a mapping or for named particles, a mapping of such arrays.
    lift_prior : LiftPrior, optional
        How large true lifts tend to be. It pools the arms.
    workers, draws : int
        As for `prob_best`.
    rng : seed or Generator, optional
        As for `prob_best`.

    Returns
    -------
    Decision
        The best action, and the expected loss of each.

    Examples
    --------
    >>> decision = ts.decide(ts.Beta(1, 4), {"insure": lambda p: 1, "go bare": lambda p: 50 * p})
    >>> decision.action, decision.expected_loss.round(8)
    ('insure', array([ 1., 10.]))
    """
    posterior = with_lift_prior(posterior, lift_prior)
    prior = posterior.describe_prior() if isinstance(posterior, Parametric | Pooled) else "as in the posterior given"
    if isinstance(loss, Regret):
        shortfall = expected_loss(posterior, minimize=loss.minimize, workers=workers, draws=draws, rng=rng)
        names = own_names(posterior)
        value, cost = value_and_cost(loss, shortfall.shape, names)
        errors = value * shortfall.std_error if hasattr(shortfall, "std_error") else np.zeros(shortfall.shape)
        return Decision(names or tuple(range(shortfall.shape[-1])), shortfall * value + cost, errors, prior)

    if not isinstance(loss, Mapping) or not loss:
        raise TypeError(f"loss must be a Regret, or a mapping from actions to functions, not {loss!r}")
    for action, function in loss.items():
        if not callable(function):
            raise TypeError(f"the loss for action {action!r} must be a function, not {function!r}")
    if isinstance(posterior, Distribution) and not posterior.batch_shape:
        return Decision(tuple(loss), _integrated(posterior, loss), np.zeros(len(loss)), prior)
    argument, weights = _sample(posterior, draws, rng)
    has_weight = weights.log > -np.inf
    moments = [weights.moments(_CheckedLoss(action, loss[action])(argument, has_weight)) for action in loss]
    means, errors, _ = np.transpose(moments)
    return Decision(tuple(loss), means, errors, prior)


def _integrated(posterior: Distribution, loss: Losses) -> Floats:
    """Each action's expected loss under one distribution."""
    expect, means = expectation(posterior), []
    for action, function in loss.items():
        try:
            means.append(expect(_CheckedLoss(action, function)))
        except NotIntegrableError as error:
            raise ValueError(f"the loss for action {action!r} {error}") from None
    return np.array(means)


def _sample(posterior: Any, draws: int, rng: Seed) -> tuple[Any, Weights]:
    """What the loss functions are given, and its weights. All actions share the same draws."""
    from tossup.random import default_rng

    size, generator = draw_count(draws), default_rng(rng)
    if isinstance(posterior, Parametric | Pooled):
        posterior = Particles(posterior.sample(size, generator))
    elif isinstance(posterior, Mapping):
        if not posterior or not all(isinstance(value, Parametric) for value in posterior.values()):
            raise TypeError("a mapping must hold distributions; for named draws, pass Particles(draws)")
        posterior = Particles({name: value.sample(size, generator) for name, value in posterior.items()})
    elif not isinstance(posterior, Particles):
        values, weights, _ = as_draws(posterior, draws, rng, arms=False)
        posterior = Particles(values, weights)
    return posterior.argument(), posterior.weighting


class _CheckedLoss:
    """One action's loss function, with checks on what it returns.

    It must give one finite loss for each value that has weight, and that loss must not depend on the other values.
    """

    def __init__(self, action: object, function: Callable[[Any], ArrayLike]) -> None:
        self._function = function
        self._subject = f"the loss for action {action!r}"
        self._is_known_pointwise = False

    def __call__(self, argument: Any, has_weight: NDArray[np.bool_] | bool = True) -> Floats:
        is_mapping = not isinstance(argument, np.ndarray)
        size = len(next(iter(argument.values())) if is_mapping else argument)
        losses = self._evaluate(argument, size)
        if losses.ndim == 0:
            losses = np.full(size, losses)
        if losses.shape != (size,):
            raise ValueError(
                f"{self._subject} has shape {losses.shape}, but needs one value for each of the {size:,} given. "
                "Draws are on the first axis: write p[:, 0] for an arm, and p.max(axis=1) for the best"
            )
        if not self._is_known_pointwise:
            rows = slice(size // 3, size // 3 + _PROBE_SIZE)
            few = {name: values[rows] for name, values in argument.items()} if is_mapping else argument[rows]
            self._require_same(self._evaluate(few, size), losses[rows])
            self._is_known_pointwise = True
        if not np.isfinite(losses).all() and (bad := ~np.isfinite(losses) & has_weight).any():
            where = "" if is_mapping else f" at {argument[bad.argmax()]}"
            raise ValueError(f"{self._subject} is {losses[bad.argmax()]}{where}; losses must be finite")
        return losses

    def _evaluate(self, argument: Any, size: int) -> Floats:
        try:
            with np.errstate(all="ignore"):
                return real_array(self._function(argument), self._subject)
        except Exception as error:
            error.add_note(f"in {self._subject}, which is given arrays of {size:,} values at once")
            raise

    def _require_same(self, alone: Floats, among_all: Floats) -> None:
        if alone.shape not in [(), among_all.shape] or not (
            (alone == among_all).all() or np.allclose(alone, among_all, rtol=_PROBE_TOLERANCE, atol=0, equal_nan=True)
        ):
            raise ValueError(
                f"{self._subject} gives one value a loss that depends on the others, or on chance. "
                "Write p.max(axis=1), not p.max(), and take constants such as the mean from the posterior"
            )
