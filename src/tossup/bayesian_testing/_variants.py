"""Check, build and merge one variant's statistics and priors, for any of the models."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._checks import real_array, real_number
from tossup._core import arrays, census
from tossup.bayesian_testing._sums import Moments, SumOfSquares, moments_of

if TYPE_CHECKING:
    from collections.abc import Sequence

    from tossup._checks import Floats
    from tossup.bayesian_testing._models import Model, Variant

_SIGNED = ("m_prior", "sum_logs")
_CHUNK = 32_768  # values that stay in the cache while each statistic is taken


def _number(value: Any, name: str, least: float) -> Any:
    """A finite Python number. Integers stay integers, which neither overflow nor round."""
    if not isinstance(value, SumOfSquares):
        value = int(value) if isinstance(value, numbers.Integral) else real_number(value, name)
    if not least <= value < 1e300:
        raise ValueError(f"{name} must be {'positive' if least > 0 else 'finite and not negative'}, but is {value}")
    return value


def _numbers(values: Any, name: str, least: float, size: int) -> list[Any]:
    if np.ndim(values) != 1 or len(values) != size:
        raise ValueError(f"{name} needs one number for each of the {size} states, not {values!r}")
    return [_number(value, name, least) for value in values]


def checked(model: Model, given: Variant, label: object, states: Sequence[float] = ()) -> Variant:
    """The variant in plain Python numbers, with defaults filled in. Any fault is a ValueError."""
    try:
        if model.values == "states":
            prior = [1] * len(states) if given["prior"] is None or not np.size(given["prior"]) else given["prior"]
            return {
                "concentration": _numbers(given["concentration"], "concentration", 0, len(states)),
                "prior": _numbers(prior, "prior", 0, len(states)),
            }
        return _checked_numbers(model, dict(given))
    except (ValueError, TypeError) as error:
        raise ValueError(f"variant {label!r}: {error}") from None


def _checked_numbers(model: Model, variant: Variant) -> Variant:
    if model.normal:
        if variant["w_prior"] is None:
            variant["w_prior"] = 0 if variant["m_prior"] is None else 0.01
        if variant["m_prior"] is None:
            variant["m_prior"] = 1
    for name, value in variant.items():
        signed = name in _SIGNED or (name == "sum_values" and model.values == "real")
        positive = name in ("a_prior", "b_prior", "a_prior_beta", "b_prior_beta")
        variant[name] = _number(value, name, -1e300 if signed else 1e-300 if positive else 0)
    if model.hits and variant[model.hits] > variant["totals"]:
        raise ValueError(f"{model.hits} ({variant[model.hits]}) cannot exceed totals ({variant['totals']})")
    if variant.get("sum_values") and not variant[model.hits or "totals"]:
        raise ValueError(f"sum_values is {variant['sum_values']}, but {model.hits or 'totals'} is 0")
    if model.normal:
        n, total, squares = (variant[name] for name in model.normal)
        variant[model.normal[2]] = SumOfSquares.of(squares, total, moments_of(n, total, squares))
    return variant


def merged(model: Model, old: Variant, new: Variant) -> Variant:
    """The statistics of both, with the old priors."""
    if model.values == "states":
        return old | {"concentration": [a + b for a, b in zip(old["concentration"], new["concentration"], strict=True)]}
    both = old | {name: old[name] + new[name] for name in model.statistics}
    if model.normal:
        _, total, squares = model.normal
        moments = Moments.pooled(moments_of(*(part[name] for name in model.normal)) for part in (old, new))
        both[squares] = SumOfSquares.of(both[squares], both[total], moments)
    return both


def statistics(model: Model, data: Any, label: str, states: Sequence[float] = ()) -> Variant:
    """Reduce raw values, a cache-sized chunk at a time."""
    if not isinstance(data, list | tuple):
        data = list(data) if isinstance(data, Iterable) and not hasattr(data, "__array__") else np.asanyarray(data)
    if isinstance(data, np.ndarray) and data.ndim != 1:
        raise ValueError(f"variant {label!r}: data must be a flat list of numbers")
    if len(data) == 0:
        raise ValueError(f"variant {label!r}: data must not be empty")
    total, hits, parts, counts = 0.0, 0, [], np.zeros(len(states))
    for start in range(0, len(data), _CHUNK):
        values = _floats(data, start, label)
        if model.values == "states":
            found = [np.count_nonzero(values == state) for state in states]
            counts += found
            valid = sum(found) == len(values)
        else:
            subtotal, negatives, zeros, ones = census.take(values)
            total += subtotal
            hits += len(values) - zeros
            valid = math.isfinite(total) and (model.values == "real" or not negatives)
            valid &= model.values != "binary" or zeros + ones == len(values)
        if not valid:
            _refuse(model, values, start, label, states)
        if model.normal:
            if model.hits:
                values = values.take(np.flatnonzero(values != 0))
            parts.append(_moments(np.log(values) if model.values == "positive" else values))

    whole = type(data[0]) in (int, bool) or isinstance(data[0], np.integer | np.bool_)
    found_statistics: Variant = {"totals": len(data), "concentration": counts.tolist(), model.hits or "": hits}
    found_statistics["sum_values"] = int(total) if whole and total.is_integer() else total
    if model.normal:
        n, mean, deviations = moments = Moments.pooled(parts)
        own_total = found_statistics.setdefault(model.normal[1], n * mean)
        found_statistics[model.normal[2]] = SumOfSquares.of(deviations + n * mean * mean, own_total, moments)
    return {name: found_statistics[name] for name in model.statistics}


def _floats(data: Any, start: int, label: str) -> Floats:
    values: Floats = np.empty(min(len(data) - start, _CHUNK))
    if arrays.read_floats(data, start, values):
        return values
    try:
        values = real_array(data[start : start + _CHUNK], "data")
    except (ValueError, TypeError) as error:
        raise ValueError(f"variant {label!r}: {error}") from None
    if values.ndim != 1:
        raise ValueError(f"variant {label!r}: data must be a flat list of numbers")
    return np.require(values, requirements=["C", "A"])


def _moments(values: Floats) -> Moments:
    if not len(values):
        return Moments(0, 0.0, 0.0)
    offsets = values - values[0]
    shift = offsets.sum() / len(values)
    offsets -= shift
    return Moments(len(values), float(values[0] + shift), float(np.einsum("i,i", offsets, offsets)))


def _refuse(model: Model, values: Floats, start: int, label: str, states: Sequence[float]) -> None:
    allowed = [0, 1] if model.values == "binary" else list(states)
    if not allowed:
        valid = np.isfinite(values) & ((values >= 0) | (model.values == "real"))
        rule = "finite" if model.values == "real" else "finite and not negative"
    else:
        valid, rule = np.isin(values, allowed), f"among {allowed}"
    position = int(valid.argmin())
    raise ValueError(f"variant {label!r} has {values[position]} at position {start + position}; values must be {rule}")


def checked_states(states: Any) -> list[Any]:
    try:
        values = [_number(state, "each state", -1e150) for state in states]
    except (ValueError, TypeError) as error:
        raise ValueError(f"states must be a list of numbers: {error}") from None
    if not values or len(set(values)) < len(values):
        raise ValueError(f"states must be a list of different numbers, not {states!r}")
    return values
