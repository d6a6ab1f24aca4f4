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

    from tossup._checks import Floats

KEEP, DROP = "#", "_"
MISSING = frozenset(["", "--", "na", "n/a", "#n/a", "<na>", "null", "(null)", "\\n", "nan", "nat", "none"])

_INVISIBLE = "\0\ufeff\u200b\u200e\u200f"
_PADDING = " \t\r\n\u00a0\u2009\u202f\u3000" + _INVISIBLE
_SAMPLE = 2000  # cells
_NINES = bytes.maketrans(b"012345678", b"999999999")


def folded(text: object) -> str:
    """What is left of a name without its case, its spacing or its Unicode form."""
    return re.sub(f"[\\s_{_INVISIBLE}]", "", unicodedata.normalize("NFKC", str(text)).casefold())


def _offsets(texts: Any) -> Any:
    return np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, 4 * texts.offset)


def joined(texts: Any) -> bytes:
    """The bytes of an array of text, in which one search shows whether any cell has a character."""
    offsets = _offsets(texts)
    return texts.buffers()[2][offsets[0] : offsets[-1]].to_pybytes()  # type: ignore[no-any-return]


def has_no_text(texts: Any) -> Any:
    return np.diff(_offsets(texts)) == 0


def trimmed(texts: Any) -> Any:
    return pc.utf8_trim(texts, _PADDING)


def as_mask(flags: Any) -> Any:
    return np.array(flags.fill_null(False).to_numpy(zero_copy_only=False))


def encoded(column: Any) -> Any:
    """As a dictionary. Where the first cells hardly repeat, it is quicker to keep the repeats than to find them."""
    if pa.types.is_dictionary(column.type):
        return column
    if len(pc.unique(column[:_SAMPLE])) > 0.9 * _SAMPLE:
        return pa.DictionaryArray.from_arrays(np.arange(len(column), dtype=np.int32), column, safe=False)
    return column.dictionary_encode(null_encoding="encode")


class Cells:
    """One column of a batch: `texts` in the order in which they first appear, and each row's index among them."""

    def __init__(self, column: Any, place: Callable[[int], str]) -> None:
        column = encoded(column)
        texts = column.dictionary
        if pa.types.is_floating(texts.type):  # which Arrow would write with an exponent, even if they are whole
            with suppress(pa.ArrowInvalid):
                texts = texts.cast(pa.int64())
        texts = texts.cast(pa.string()).fill_null("")
        content = np.frombuffer(joined(texts), np.int8)  # in which a byte beyond ASCII is negative
        if content.min(initial=ord("#")) <= ord('"'):  # so there may be spaces or quotes too
            texts.validate(full=True)  # as UTF-8
            if ord('"') in content:  # quotes that follow a space are still in the cell
                texts = pc.replace_substring_regex(texts, r'^\s+"(.*)"\s*$', r"\1")
            texts = trimmed(texts)
        self.texts, self._indices, self._place = texts, column.indices, place

    def in_rows(self, values: Any) -> Any:
        """From a value for each text to one for each row."""
        return pa.DictionaryArray.from_arrays(self._indices, values, safe=False)

    def counts(self) -> Any:
        """The number of rows with each text."""
        return np.bincount(self._indices.to_numpy())

    def first(self, is_wanted: Any) -> str:
        """For a message, the first of the cells in a mask, and where it is."""
        index = int(np.argmax(is_wanted))
        return f"{self.texts[index].as_py()!r:.80} on {self.place(index)}"

    def place(self, index: int) -> str:
        return self._place(pc.index(self._indices, index).as_py())


class Shapes:
    """The distinct shapes of some cells, and each cell's code among them."""

    def __init__(self, texts: Any) -> None:
        self._texts, self._bytes, offsets = texts, joined(texts), _offsets(texts)
        buffers = pa.py_buffer(offsets - offsets[0]), pa.py_buffer(self._bytes.translate(_NINES))
        shapes = pa.StringArray.from_buffers(len(texts), *buffers).dictionary_encode()
        self.distinct: list[str] = shapes.dictionary.to_pylist()
        self.codes = shapes.indices.to_numpy().astype(np.intp)

    def spread(self, values: Sequence[Any]) -> Any:
        """From a value for each shape to one for each cell."""
        return np.array(values)[self.codes]

    def rewritten(self, templates: Sequence[str]) -> Any:
        """Each cell as its shape's template has it, or null if nothing is left."""
        if all(
            template and template == KEEP * len(shape) for template, shape in zip(templates, self.distinct, strict=True)
        ):
            return self._texts
        plans = pa.array(list(map(_for_bytes, templates, self.distinct)), pa.string())
        plan = np.frombuffer(joined(plans.take(self.codes)), np.uint8)
        written = np.where(plan == ord(KEEP), np.frombuffer(self._bytes, np.uint8), plan)[plan != ord(DROP)]
        lengths = self.spread([len(own) - own.count(DROP) for own in plans.to_pylist()])
        offsets = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
        is_filled = np.packbits(lengths > 0, bitorder="little")
        return pa.StringArray.from_buffers(len(lengths), *map(pa.py_buffer, (offsets, written, is_filled)))

    def numbers(self, templates: Sequence[str]) -> Floats:
        """For templates that leave a plain number; or nothing, which is NaN."""
        if not "".join(templates).strip(DROP):
            return np.full(len(self.codes), np.nan)
        return np.array(self.rewritten(templates).cast(pa.float64()).to_numpy(zero_copy_only=False))


def _for_bytes(template: str, shape: str) -> str:
    """A template with a character for each byte. One that is short drops the rest of the cell."""
    template = template.ljust(len(shape), DROP)
    if shape.isascii():
        return template
    sizes = (len(character.encode()) for character in shape)
    return "".join(step.ljust(size, KEEP if step == KEEP else DROP) for step, size in zip(template, sizes, strict=True))
