"""The group-by. It runs in the engine that holds the data, and only its sums come back."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import narwhals.stable.v2 as nw
import numpy as np

from tossup.tables.layout import Cells, Sums, numbers
from tossup.tables.metrics import is_covariate
from tossup.tables.source import TALLIES, Source, Values, as_text, completed

if TYPE_CHECKING:
    from collections.abc import Sequence


def count_rows(source: Source) -> Cells:
    cells = source.collect(source.chosen(source.frame).group_by(*source.keys).agg(nw.len().alias("rows")))
    return Cells(cells.select(source.keys), numbers(cells, "rows"), [])


def reduce(source: Source, thresholds: Sequence[nw.Expr | None], *, centred: bool) -> Cells:
    """Add up every metric's terms. If `centred`, a first pass finds means to subtract, which keeps their digits."""
    (frame, every), keys = source.rows(thresholds), [*source.keys, *["variants"] * source.has_units]
    every = [values | {"rows": completed(values)} for values in every]
    if centred:
        frame, every = _centred(source, frame, keys, every)
    columns: dict[str, nw.Expr] = {}
    for index, (metric, values) in enumerate(zip(source.metrics, every, strict=True)):
        kept = {
            role: values.pop(role) for role in list(values) if role in ("rows", *TALLIES) or role.endswith("centre")
        }
        terms = kept | metric._terms(_filled(values))
        columns |= {f"{index} {name}": term for name, term in terms.items()}
    totals = [
        nw.col(name).count()
        if name.endswith("rows")
        else nw.col(name).max()
        if "centre" in name
        else nw.col(name).sum()
        for name in columns
    ]
    cells = source.collect(frame.select(*keys, **columns).group_by(*keys).agg(nw.len().alias("rows"), *totals))

    sums: list[Sums] = [{} for _ in every]
    for name in columns:
        index_text, _, term = name.partition(" ")
        found, empty = numbers(cells, name), numbers(cells, f"{index_text} rows") == 0
        sums[int(index_text)][term] = np.where(np.isnan(found) & empty, 0, found)  # some engines sum nothing to null
    return Cells(cells.select(keys), numbers(cells, "rows"), sums)


def _filled(values: Values) -> Values:
    """A missing covariate is 0, and a further covariate says that it was missing. So its row stays in."""
    filled, has_row = dict(values), ~completed(values).is_null()
    for role in filter(is_covariate, values):
        filled[role] = nw.when(has_row).then(values[role].fill_null(0.0))
        filled[f"{role} missing"] = (has_row & values[role].is_null()).cast(nw.Float64)
    return filled


def _centred(
    source: Source, frame: nw.LazyFrame[Any], keys: list[str], every: list[Values]
) -> tuple[nw.LazyFrame[Any], list[Values]]:
    """Outcomes are centred within arms. Covariates are centred within segments, as their differences are needed."""
    columns = {f"{i} {role}": value for i, values in enumerate(every) for role, value in values.items()}
    frame = frame.select(*keys, **columns, of_arm=as_text([*source.by, "variant"]), of_segment=as_text(source.by))
    groups: dict[str, list[str]] = {"of_arm": [], "of_segment": []}
    centred = [{role: nw.col(f"{i} {role}") for role in values} for i, values in enumerate(every)]
    for i, (metric, values) in enumerate(zip(source.metrics, centred, strict=True)):
        for role in [role for role in values if role in metric._centred or is_covariate(role)]:
            groups["of_segment" if is_covariate(role) else "of_arm"].append(f"{i} {role}")
            centre = nw.col(f"{i} {role} centre").fill_null(0.0)
            values |= {role: values[role] - centre, f"{role} centre": centre}
    joined = frame
    for key, names in groups.items():
        if names:
            means = frame.group_by(key).agg(nw.col(name).mean().alias(f"{name} centre") for name in names)
            joined = joined.join(means, on=key, how="left")
    return joined, centred
