"""A column's cells, and how rules that are written for one cell reach millions.

A cell's *shape* is its text with 9 for every digit, so that ``$1,247.38`` has the shape ``$9,999.99``. A column has few
shapes, however long it is. The rules read each shape once, and answer with a *template*, which has a character for each
of the shape's: KEEP, DROP, or one to write in its place. `Shapes.rewritten` applies the templates to all cells at once.
"""

from __future__ import annotations

import re
import unicodedata
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from numpy.typing import NDArray

    from tossup._checks import Floats

KEEP, DROP = "#", "_"
MISSING = frozenset(["", "--", "na", "n/a", "#n/a", "<na>", "null", "(null)", "\\n", "nan", "nat", "none"])

_INVISIBLE = "\0\ufeff\u200b\u200e\u200f"
_PADDING = " \t\r\n\u00a0\u2009\u202f\u3000" + _INVISIBLE
# A column is taken to have hardly any repeats if this share of its first _SAMPLE cells are distinct.
_SAMPLE, _MOSTLY_DISTINCT = 2000, 0.9
_NINES = bytes.maketrans(b"012345678", b"999999999")


def folded(text: object) -> str:
    """A name without its case, spacing, underscores or Unicode form, for comparing it with others."""
    return re.sub(f"[\\s_{_INVISIBLE}]", "", unicodedata.normalize("NFKC", str(text)).casefold())


def _offsets(texts: Any) -> NDArray[np.int32]:
    """Where each cell starts in an Arrow array's buffer of text, followed by where the last one ends."""
    return np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, 4 * texts.offset)


def raw_bytes(texts: Any) -> bytes:
    """The cells' text, end to end. One search of it shows whether any cell has a character."""
    offsets = _offsets(texts)
    return texts.buffers()[2][offsets[0] : offsets[-1]].to_pybytes()  # type: ignore[no-any-return]


def has_no_text(texts: Any) -> NDArray[np.bool_]:
    is_empty: NDArray[np.bool_] = np.diff(_offsets(texts)) == 0
    return is_empty


def trimmed(texts: Any) -> Any:
    return pc.utf8_trim(texts, _PADDING)


def as_mask(flags: Any) -> NDArray[np.bool_]:
    return np.array(flags.fill_null(False).to_numpy(zero_copy_only=False))


def encoded(column: Any) -> Any:
    """The column as an Arrow dictionary. If its cells hardly repeat, the repeats are kept, which is quicker."""
    if pa.types.is_dictionary(column.type):
        return column
    if len(pc.unique(column[:_SAMPLE])) > _MOSTLY_DISTINCT * _SAMPLE:
        return pa.DictionaryArray.from_arrays(np.arange(len(column), dtype=np.int32), column, safe=False)
    return column.dictionary_encode(null_encoding="encode")


class Cells:
    """One column of a batch. `texts` holds its distinct cells, trimmed, in the order in which they first appear."""

    def __init__(self, column: Any, place: Callable[[int], str]) -> None:
        column = encoded(column)
        texts = column.dictionary
        if pa.types.is_floating(texts.type):  # Arrow would write even a whole float with an exponent.
            with suppress(pa.ArrowInvalid):
                texts = texts.cast(pa.int64())
        texts = texts.cast(pa.string()).fill_null("")
        content = np.frombuffer(raw_bytes(texts), np.int8)
        # One pass shows whether any cell has a space, a quote or a byte beyond ASCII, which is negative as an int8.
        if content.min(initial=ord("#")) <= ord('"'):
            texts.validate(full=True)  # This checks that it is UTF-8.
            if ord('"') in content:  # Quotes that follow a space are still in the cell.
                texts = pc.replace_substring_regex(texts, r'^\s+"(.*)"\s*$', r"\1")
            texts = trimmed(texts)
        self.texts, self._indices, self._place = texts, column.indices, place

    def in_rows(self, values: Any) -> Any:
        """Expand a value for each of `texts` to one for each row."""
        return pa.DictionaryArray.from_arrays(self._indices, values, safe=False)

    def counts(self) -> Any:
        """The number of rows with each text."""
        return np.bincount(self._indices.to_numpy())

    def first(self, is_wanted: NDArray[np.bool_]) -> str:
        """Quote the first of `texts` that is in a mask, with its place, for a message."""
        index = int(np.argmax(is_wanted))
        return f"{self.texts[index].as_py()!r:.80} on {self.place(index)}"

    def place(self, index: int) -> str:
        """The place of the first row with this one of `texts`."""
        return self._place(pc.index(self._indices, index).as_py())


class Shapes:
    """The `distinct` shapes of some cells, and in `codes` each cell's index among them."""

    def __init__(self, texts: Any) -> None:
        self._texts, self._bytes, offsets = texts, raw_bytes(texts), _offsets(texts)
        buffers = pa.py_buffer(offsets - offsets[0]), pa.py_buffer(self._bytes.translate(_NINES))
        shapes = pa.StringArray.from_buffers(len(texts), *buffers).dictionary_encode()
        self.distinct: list[str] = shapes.dictionary.to_pylist()
        self.codes = shapes.indices.to_numpy().astype(np.intp)

    def spread(self, values: Sequence[Any]) -> Any:
        """Expand a value for each shape to one for each cell."""
        return np.array(values)[self.codes]

    def rewritten(self, templates: Sequence[str]) -> Any:
        """Apply each shape's template to its cells. A cell of which nothing is left becomes null."""
        pairs = list(zip(templates, self.distinct, strict=True))
        if all(template and template == KEEP * len(shape) for template, shape in pairs):
            return self._texts
        byte_templates = pa.array([_for_bytes(template, shape) for template, shape in pairs], pa.string())
        # The cells' templates, end to end, line up byte for byte with the cells themselves.
        steps = np.frombuffer(raw_bytes(byte_templates.take(self.codes)), np.uint8)
        written = np.where(steps == ord(KEEP), np.frombuffer(self._bytes, np.uint8), steps)[steps != ord(DROP)]
        lengths = self.spread([len(own) - own.count(DROP) for own in byte_templates.to_pylist()])
        offsets = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
        is_filled = np.packbits(lengths > 0, bitorder="little")
        return pa.StringArray.from_buffers(len(lengths), *map(pa.py_buffer, (offsets, written, is_filled)))

    def numbers(self, templates: Sequence[str]) -> Floats:
        """Apply templates that leave a plain number. A cell of which nothing is left becomes NaN."""
        if not "".join(templates).strip(DROP):
            return np.full(len(self.codes), np.nan)
        return np.array(self.rewritten(templates).cast(pa.float64()).to_numpy(zero_copy_only=False))


def _for_bytes(template: str, shape: str) -> str:
    """Widen a template to have a character for each byte. One that is short drops the rest of the cell."""
    template = template.ljust(len(shape), DROP)
    if shape.isascii():
        return template
    sizes = (len(character.encode()) for character in shape)
    return "".join(step.ljust(size, KEEP if step == KEEP else DROP) for step, size in zip(template, sizes, strict=True))
