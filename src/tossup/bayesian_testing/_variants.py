"""Check, build and merge one variant's statistics and priors, for any of the models."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._checks import real_array, real_number, stack
from tossup.bayesian_testing._sums import SumOfSquares, statistics_of
from tossup.distributions import Statistics

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.bayesian_testing._models import Model, Variant

_LARGEST = 1e300  # This leaves room to add statistics without overflow.
_SMALLEST = 1e-300  # as for any distribution's positive parameter
_LEAST_STATE = -1e150  # The square of a state must be a float.
_SIGNED = ("m_prior", "sum_logs")
_POSITIVE = ("a_prior", "b_prior", "a_prior_beta", "b_prior_beta")

# The package's own defaults, which apply when only the other one of the two is given.
_DEFAULT_M_PRIOR = 1
_DEFAULT_W_PRIOR = 0.01


def _number(value: Any, name: str, least: float) -> Any:
    """A finite Python number. Integers stay integers, which neither overflow nor round."""
    if not isinstance(value, SumOfSquares):
        value = int(value) if isinstance(value, numbers.Integral) else real_number(value, name)
    if not least <= value < _LARGEST:
        if abs(value) >= _LARGEST:
            raise ValueError(f"{name} is too large: it must be finite, and under {_LARGEST:g} in size")
        rule = "positive" if least > 0 else "finite and not negative" if least == 0 else f"at least {least:g}"
        raise ValueError(f"{name} must be {rule}, but is {value}")
    return value


def _numbers(values: Any, name: str, least: float, size: int) -> list[Any]:
    if np.ndim(values) != 1 or len(values) != size:
        raise ValueError(f"{name} needs one number for each of the {size} states, not {values!r}")
    return [_number(value, name, least) for value in values]


def checked(model: Model, given: Variant, label: object, states: Sequence[float] = ()) -> Variant:
    """The variant in plain Python numbers, with defaults filled in. Any fault is a ValueError."""
    try:
        if model.allowed == "states":
            prior = [1] * len(states) if given["prior"] is None or not np.size(given["prior"]) else given["prior"]
            return {
                "concentration": _numbers(given["concentration"], "concentration", 0, len(states)),
                "prior": _numbers(prior, "prior", 0, len(states)),
            }
        return _checked_numbers(model, dict(given))
    except (ValueError, TypeError) as error:
        raise ValueError(f"variant {label!r}: {error}") from None


def _checked_numbers(model: Model, variant: Variant) -> Variant:
    if model.normal_sums:
        if variant["w_prior"] is None:
            variant["w_prior"] = 0 if variant["m_prior"] is None else _DEFAULT_W_PRIOR
        if variant["m_prior"] is None:
            variant["m_prior"] = _DEFAULT_M_PRIOR
    for name, value in variant.items():
        if value is None and name in model.priors and model.priors[name] is None:
            continue  # The solver chooses this prior from the data.
        if name in _SIGNED or (name == "sum_values" and model.allowed == "real"):
            least = -_LARGEST
        else:
            least = _SMALLEST if name in _POSITIVE else 0
        variant[name] = _number(value, name, least)
    count_name = model.non_zero_count or "totals"
    if variant[count_name] > variant["totals"]:
        raise ValueError(f"{count_name} ({variant[count_name]}) cannot exceed totals ({variant['totals']})")
    if variant.get("sum_values") and not variant[count_name]:
        raise ValueError(f"sum_values is {variant['sum_values']}, but {count_name} is 0")
    if model.normal_sums:
        n, total, squares = (variant[name] for name in model.normal_sums)
        _, _, squares_name = model.normal_sums
        variant[squares_name] = SumOfSquares.of(squares, total, statistics_of(n, total, squares))
    return variant


def merged(model: Model, old: Variant, new: Variant) -> Variant:
    """The statistics of both, with the old priors."""
    if model.allowed == "states":
        return old | {"concentration": [a + b for a, b in zip(old["concentration"], new["concentration"], strict=True)]}
    both = old | {name: old[name] + new[name] for name in model.statistics}
    if model.normal_sums:
        _, total, squares = model.normal_sums
        first, second = (statistics_of(*(part[name] for name in model.normal_sums)) for part in (old, new))
        both[squares] = SumOfSquares.of(both[squares], both[total], first + second)
    return both


def statistics(model: Model, data: Any, label: str, states: Sequence[float] = ()) -> Variant:
    """Check a variant's raw values, and reduce them to the model's statistics."""
    if not isinstance(data, list | tuple):
        data = list(data) if isinstance(data, Iterable) and not hasattr(data, "__array__") else np.asanyarray(data)
    if isinstance(data, np.ndarray) and data.ndim != 1:
        raise ValueError(f"variant {label!r}: data must be a flat list of numbers")
    if len(data) == 0:
        raise ValueError(f"variant {label!r}: data must not be empty")
    values = _floats(data, label)
    if model.allowed == "states":
        counts = [float(np.count_nonzero(values == state)) for state in states]
        if sum(counts) != len(values):
            _refuse(np.isin(values, states), values, label, f"among {list(states)}")
        return {"concentration": counts}

    total = float(values.sum())
    if model.allowed == "binary":
        _refuse((values == 0) | (values == 1), values, label, "among [0, 1]")
    elif model.allowed == "non-negative" and not (total < np.inf and values.min() >= 0):
        _refuse((values >= 0) & (values < np.inf), values, label, "finite and not negative")
    elif not abs(total) < np.inf:
        _refuse(np.isfinite(values), values, label, "finite")

    whole = type(data[0]) in (int, bool) or isinstance(data[0], np.integer | np.bool_)
    found: Variant = {"totals": len(values), "sum_values": int(total) if whole and total.is_integer() else total}
    if model.non_zero_count:
        nonzero = values != 0
        found[model.non_zero_count] = int(np.count_nonzero(nonzero))
    if model.normal_sums:
        values = values.take(np.flatnonzero(nonzero)) if model.non_zero_count else values
        reduced = Statistics.of_values(np.log(values) if model.allowed == "non-negative" else values)
        _, total_name, squares_name = model.normal_sums
        own_total: Any = found.setdefault(total_name, reduced.total)
        found[squares_name] = SumOfSquares.of(reduced.squares + reduced.total * reduced.mean, own_total, reduced)
    return {name: found[name] for name in model.statistics}


def _floats(data: Any, label: str) -> Floats:
    try:
        values: Floats = real_array(data, "data") if isinstance(data, np.ndarray) else stack(["data"], data)[0]
    except (ValueError, TypeError) as error:
        raise ValueError(f"variant {label!r}: {error}") from None
    if values.ndim != 1:
        raise ValueError(f"variant {label!r}: data must be a flat list of numbers")
    return values


def _refuse(valid: NDArray[np.bool_], values: Floats, label: str, rule: str) -> None:
    """Raise for the first value that is not valid, if there is one."""
    if not valid.all():
        position = int(valid.argmin())
        raise ValueError(f"variant {label!r} has {values[position]} at position {position}; values must be {rule}")


def checked_states(states: Iterable[float]) -> list[float]:
    """The possible values of the discrete model, as plain Python numbers."""
    try:
        values = [_number(state, "each state", _LEAST_STATE) for state in states]
    except (ValueError, TypeError) as error:
        raise ValueError(f"states must be a list of numbers: {error}") from None
    if not values or len(set(values)) < len(values):
        raise ValueError(f"states must be a list of different numbers, not {states!r}")
    return values
