from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tossup._core.family import Family
from tossup._core.integrating.contrast import Function, Kind

_Floats: TypeAlias = NDArray[np.float64]

SHARED_QUANTILES: int
MIN_SHAPE: float
MAX_SHAPE: float
MIN_DF: float
MAX_ORDERS: float
MAX_SIZE: float
MAX_LOC_TO_SCALE: float

def rank(
    family: Family, parameters: _Floats, out: _Floats, minimize: bool, with_prob: bool, with_loss: bool
) -> int: ...
def shifted_loss(family: Family, parameters: _Floats, out: _Floats, handicaps: _Floats, minimize: bool) -> int: ...
def value_remaining(
    family: Family, parameters: _Floats, out: _Floats, chances: _Floats, minimize: bool, level: float
) -> int: ...
def chance_beaten(
    family: Family, parameters: _Floats, out: _Floats, arms: _Floats, minimize: bool, margin: float
) -> int: ...
def contrast(
    family: Family, parameters: _Floats, out: _Floats, points: _Floats, kind: Kind, function: Function
) -> int: ...
def mixed_contrast(
    family: Family,
    parameters: _Floats,
    weights: _Floats,
    starts: NDArray[np.intp],
    points: _Floats,
    kind: Kind,
    function: Function,
    negated: bool,
) -> None: ...
def summarise(family: Family, parameters: _Floats, out: _Floats, minimize: bool, control: int, level: float) -> int: ...
def rank_one(family: Family, parameters: object, minimize: bool, with_prob: bool, with_loss: bool) -> Any: ...
def summarise_one(family: Family, parameters: object, minimize: bool, control: int, level: float) -> Any: ...
def contrast_one(
    family: Family, parameters: object, points: tuple[float, ...], kind: Kind, function: Function
) -> _Floats | None: ...
def supported(family: Family, parameters: _Floats) -> NDArray[np.bool_]: ...
