"""Read columns of times. Each becomes microseconds since 1970 on one wall clock, or for a day's number, since day 0.

A cell is either one number, such as a Unix time, or a date with perhaps a time of day and an offset from UTC. The size
of a number shows what it counts. The parts of a date are cut out by the templates that `cells` describes.
"""

from __future__ import annotations

import re
from collections import Counter
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tossup.files.cells import DROP, KEEP, MISSING, Shapes, as_mask
from tossup.files.dates import Dates, readings

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.files.cells import Cells

SECOND = 10**6
DAY = 86_400 * SECOND


class NumericTime(NamedTuple):
    """A way to write a time as one number, and the numbers that are taken to be written so."""

    least: float
    most: float
    unit: float  # This is in microseconds.
    origin: float = 0  # This is the number at the start of 1970.


_DATE, _DAY_NUMBER, _SERIAL = "a date", "a day's number", "a spreadsheet's serial date"
_NUMERIC_TIMES = {
    _SERIAL: NumericTime(36_526, 73_051, DAY, 25_569),  # These are the years 2000 to 2099.
    _DAY_NUMBER: NumericTime(-1e5, 1e5, DAY),  # A larger one is more likely a date without its separators.
    "Unix seconds": NumericTime(1e8, 1e11, SECOND),  # These are the years 1973 to 5138.
    "Unix milliseconds": NumericTime(1e11, 1e14, 1e3),
    "Unix microseconds": NumericTime(1e14, 1e17, 1),
    "Unix nanoseconds": NumericTime(1e17, 1e20, 1e-3),
}
_COMPACT_LENGTHS = (8, 10, 12, 14)  # These are YYYYMMDD, and that with HH, HHMM or HHMMSS.
# This matches a shape, in which every digit is a 9.
_TIME_OF_DAY = re.compile(
    r"""(?:T|,?\s+|,?\s+at\s+) (?P<clock>99?[:h]99(?P<seconds>:99(?P<fraction>[.,]9{1,6})?)?) (?(fraction)9*)
    \s*(?:(?P<half>[ap])\.?m\.?)?
    \s*(?P<zone>(?:Z|UTC|GMT)?\s*(?P<offset>[-+]99?(?P<minutes>:?99)?)?)$""",
    re.IGNORECASE | re.VERBOSE,
)


class TimeFormat(NamedTuple):
    """How the cells of one shape are read. The first four are templates."""

    number: str = ""
    date: str = ""
    clock: str = ""  # It leaves the digits of HHMMSS, or of the start of that.
    offset: str = ""  # It leaves a sign and the digits of HHMM, or of the hours alone.
    clock_scale: int = 1  # Multiplying by these pads the clock to HHMMSS, and the offset to HHMM.
    offset_scale: int = 1
    half: str = ""  # This is "a" or "p", on a 12-hour clock.
    has_zone: bool = False


@lru_cache(maxsize=10_000)
def _format_of(shape: str, has_pattern: bool, is_compact: bool) -> TimeFormat:
    """How to read the cells of this shape. `has_pattern` says that the user gave a --date-format."""
    if shape.lower() in MISSING:
        return TimeFormat()
    if is_compact and shape.isdigit() and len(shape) in _COMPACT_LENGTHS:
        return TimeFormat(date=KEEP * 8, clock=DROP * 8 + KEEP * (len(shape) - 8), clock_scale=10 ** (14 - len(shape)))
    if not has_pattern and re.fullmatch(r"-?9+([.,]9+)?(e\+9+)?", shape):
        return TimeFormat(number=re.sub("[^.]", KEEP, shape.replace(",", ".")))
    time = _TIME_OF_DAY.search(shape)
    if time is None:
        return TimeFormat(date=KEEP * len(shape))

    def digits(part: str) -> str:
        steps = str.maketrans({"9": KEEP, ",": ".", ":": DROP, "h": DROP, "H": DROP})
        return DROP * time.start(part) + (time[part] or "").translate(steps)

    return TimeFormat(
        date=KEEP * time.start() or KEEP,
        clock=digits("clock"),
        offset=digits("offset"),
        clock_scale=1 if time["seconds"] else 100,
        offset_scale=1 if time["minutes"] else 100,
        half=(time["half"] or "").lower(),
        has_zone=bool(time["zone"]),
    )


class Times:
    """One column, in all files. Times that have zones are all moved to `zone`, or else to the commonest."""

    def __init__(self, column: str, pattern: str | None, zone: str | None) -> None:
        self._subject, self._pattern = f"column {column!r} holds", pattern
        self._dates: dict[str, Dates] = {}  # Files with different delimiters may come from different countries.
        self._kinds: dict[str, str] = {}  # This quotes the first cell of each kind of time.
        self._is_compact: bool | None = None  # The first cell shows whether they are like 20261211.
        self._zones: Counter[str] = Counter()
        self._guesses: set[str] = set()  # Times have been moved to these zones.
        self.zone = zone  # This is None until it is known for certain.

    @property
    def has_day_numbers(self) -> bool:
        return _DAY_NUMBER in self._kinds

    @property
    def has_zones(self) -> bool:
        return bool(self._zones)

    def typed_values(self, times: Any, place: str) -> Any:
        """Read a column that holds dates or timestamps already."""
        self._kinds.setdefault(_DATE, f"dates in {place}")
        zone = getattr(times.type, "tz", None)
        times = times.cast(pa.timestamp("us"), safe=False)
        if zone is None:
            return times.cast(pa.int64())
        self._zones[zone] += len(times)
        return self._local(times)

    def values(self, cells: Cells, delimiter: str) -> Any:
        shapes = Shapes(cells.texts)
        if self._is_compact is None:
            is_filled = shapes.spread([shape.lower() not in MISSING for shape in shapes.distinct])
            if is_filled.any():
                first = cells.texts[is_filled.argmax()].as_py()
                self._is_compact = not self._pattern and first.isdigit() and _is_compact(first)
        forms = [_format_of(shape, bool(self._pattern), bool(self._is_compact)) for shape in shapes.distinct]
        times, has_zone = np.zeros(len(cells.texts), np.int64), shapes.spread([form.has_zone for form in forms])

        numbers = shapes.numbers([form.number for form in forms])
        is_number = ~np.isnan(numbers)
        if is_number.any():
            kind = self._kind_of(cells, numbers)
            times[is_number] = np.round((numbers[is_number] - _NUMERIC_TIMES[kind].origin) * _NUMERIC_TIMES[kind].unit)
            has_zone |= is_number & kind.startswith("Unix")
        is_date = shapes.spread([bool(form.date) for form in forms])
        if is_date.any():
            self._kinds.setdefault(_DATE, cells.first(is_date))
            times += self._midnights(cells, shapes.rewritten([form.date for form in forms]), delimiter)
            times += self._times_of_day(cells, shapes, forms)
        if has_zone.any():
            instants = times - self._offsets(cells, shapes, forms, has_zone)
            times = np.where(has_zone, self._local(pa.array(instants)).to_numpy(), times)
        return pa.array(times, mask=~(is_number | is_date))

    def _refuse(self, cells: Cells, is_wrong: NDArray[np.bool_]) -> None:
        if not is_wrong.any():
            return
        fault = "is not a date; if it is one, pass --date-format, such as %d/%m/%Y"
        if self._pattern:
            fault = f"does not fit --date-format {self._pattern!r}"
        raise ValueError(f"{self._subject} {cells.first(is_wrong)}, which {fault}")

    def _kind_of(self, cells: Cells, numbers: Floats) -> str:
        """Find what these numbers count, from their size. A column with several kinds of time is refused."""
        is_left = ~np.isnan(numbers)
        for kind, way in _NUMERIC_TIMES.items():
            is_kind = is_left & (numbers >= way.least) & (numbers < way.most)
            if is_kind.any():
                self._kinds.setdefault(kind, cells.first(is_kind))
                is_left &= ~is_kind
        self._refuse(cells, is_left)
        self._require_one_kind()
        return next(iter(self._kinds))

    def _require_one_kind(self) -> None:
        if len(self._kinds) > 1:
            first, second, *_ = (f"{example}, which reads as {kind}" for kind, example in self._kinds.items())
            raise ValueError(f"{self._subject} {first}, but also {second}")

    def _midnights(self, cells: Cells, texts: Any, delimiter: str) -> Any:
        """The start of each cell's day, or 0 for a cell with no date."""
        dates, encoded = self._dates.setdefault(delimiter, Dates(self._pattern)), texts.dictionary_encode()
        distinct = encoded.dictionary.to_pylist()

        def has(text: str) -> NDArray[np.bool_]:
            return as_mask(pc.equal(texts, text))

        def example(text: str) -> str:
            return cells.first(has(text))

        for text in distinct:
            if not dates.see(text, partial(example, text)):
                self._refuse(cells, has(text))
        midnights = np.array([dates.value(text) for text in distinct], "datetime64[us]").astype(np.int64)
        return pa.array(midnights).take(encoded.indices).fill_null(0).to_numpy()

    def _times_of_day(self, cells: Cells, shapes: Shapes, forms: list[TimeFormat]) -> Any:
        """The microseconds since midnight in each cell."""
        clock = np.nan_to_num(shapes.numbers([form.clock for form in forms]))
        clock = np.round(clock * shapes.spread([form.clock_scale * SECOND for form in forms])).astype(np.int64)
        hours_and_minutes = clock // (100 * SECOND)
        hours, microseconds = hours_and_minutes // 100, clock - hours_and_minutes * (100 * SECOND)
        minutes = hours_and_minutes - 100 * hours
        self._refuse(cells, (hours > 23) | (minutes > 59) | (microseconds >= 60 * SECOND))
        if any(form.half for form in forms):
            half = shapes.spread([form.half for form in forms])
            hours = hours + 12 * ((half == "p") & (hours < 12)) - 12 * ((half == "a") & (hours == 12))
        return (60 * hours + minutes) * (60 * SECOND) + microseconds

    def _offsets(self, cells: Cells, shapes: Shapes, forms: list[TimeFormat], has_zone: NDArray[np.bool_]) -> Any:
        """How far each time is ahead of UTC. Each offset is counted as a zone."""
        written = np.nan_to_num(shapes.numbers([form.offset for form in forms]))
        written = (written * shapes.spread([form.offset_scale for form in forms])).astype(np.int64)
        hours, minutes = np.divmod(abs(written), 100)
        self._refuse(cells, (hours > 23) | (minutes > 59))
        rows = cells.counts() * has_zone
        for offset in pc.unique(written[has_zone]).to_pylist():
            digits = f"{offset:+05d}"
            self._zones[f"{digits[:3]}:{digits[3:]}"] += rows[written == offset].sum()
        return np.sign(written) * (60 * hours + minutes) * (60 * SECOND)

    def _commonest_zone(self) -> str:
        return self.zone or max(sorted(self._zones), key=self._zones.__getitem__)

    def _local(self, instants: Any) -> Any:
        """Move times in UTC to the wall clock of the likeliest zone so far."""
        self._guesses.add(zone := self._commonest_zone())
        return pc.local_timestamp(instants.cast(pa.timestamp("us", zone))).cast(pa.int64())

    def settle(self, notes: list[str]) -> bool:
        """Decide on the order of the dates, and on the zone. Return whether the values so far were read by those."""
        self._require_one_kind()
        for kind, example in self._kinds.items():
            if kind not in (_DATE, _DAY_NUMBER):
                notes.append(f"Read {example} as {kind}{'' if kind == _SERIAL else ', in UTC'}.")
        if self._zones:
            self.zone = self._commonest_zone()
        is_right = [dates.settle(self._subject) for dates in self._dates.values()]
        return all(is_right) and self._guesses <= {self.zone}


def _is_compact(digits: str) -> bool:
    """Whether this is a date such as 20261211. With a time of day, a year before 2000 is more likely a Unix time."""
    return len(digits) in _COMPACT_LENGTHS and bool(readings(digits[:8])) and (len(digits) == 8 or digits[0] == "2")
