"""The group-by that makes the cells. It runs in the engine that holds the data, and only its sums come back.

For each metric, the terms that are summed are the products of each pair of its variables, which `moments` describes.
All metrics share one group-by. `add_up` is the entry.
"""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np

from tossup.tables.aggregate.engines import Table, float_array
from tossup.tables.aggregate.keys import CodedColumn, Keys, combine_codes, representatives
from tossup.tables.aggregate.source import PLACED
from tossup.tables.aggregate.unit_values import FaultCounts, Thresholds, Units, UnitValues, read_units
from tossup.tables.moments import COVARIATES, DENOMINATOR, ONE, OUTCOME, Indices, Moments, sum_by_code

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from tossup._checks import Floats
    from tossup.tables.aggregate.source import Source
    from tossup.tables.needs import Needs

# A text covariate gets an indicator for this many of its values, and the rarer ones are taken together. The matrix of
# products grows as the square of this.
_MOST_CATEGORIES = 40
# This many cells are given their indicators at once, which bounds the memory that those matrices take.
_CHUNK = 2000
# A variance under this share of the mean square has lost four digits to cancellation, and is summed again.
_LEAST_VARIANCE = 1e-4
# Each numeric covariate is two variables: its value, and then an indicator that it is missing.
_VARIABLES_PER_COVARIATE = 2


class CellCounts(NamedTuple):
    """Counts in each cell. Where rows are rolled up to units, those of `FaultCounts` are of events."""

    users: Floats  # the users that the moments are of
    missing: Floats
    impossible: Floats
    negative_denominators: Floats


class MetricCells(NamedTuple):
    """One metric in each cell."""

    moments: Moments
    cell_counts: CellCounts
    covariates: tuple[str, ...]  # the column behind each of the moments' covariates

    def take(self, cells: Indices) -> Self:
        cell_counts = CellCounts(*(counts[cells] for counts in self.cell_counts))
        return type(self)(self.moments.take(cells), cell_counts, self.covariates)


class Cells(NamedTuple):
    """A row for each combination of the groups, the variant, the day and the cohort."""

    keys: Keys
    rows: Floats  # the number of rows; or with units, of the units that are first seen there
    metrics: list[MetricCells]
    unplaced: Keys  # of the cells that were left out, for lack of a variant, a day or a unit
    mixed_units: int

    def take(self, cells: Indices) -> Self:
        metrics = [metric_cells.take(cells) for metric_cells in self.metrics]
        return self._replace(keys=self.keys.take(cells), rows=self.rows[cells], metrics=metrics)


class _Terms(NamedTuple):
    """What is added up over a cell's rows, for one metric. A product that is absent follows from the others."""

    products: dict[tuple[int, int], nw.Expr]
    cubes: nw.Expr | None
    users: nw.Expr | None  # the users in each row, where that is not 1


def _variables(unit_values: UnitValues, origins: Mapping[int, nw.Expr]) -> dict[int, nw.Expr]:
    """Each variable less its origin. A missing covariate lies at its origin, and the next variable marks it."""

    def centred(variable: int, value: nw.Expr, is_there: nw.Expr | None) -> nw.Expr:
        if variable not in origins:
            return value
        return value - (origins[variable] if is_there is None else is_there * origins[variable])

    variables = {OUTCOME: centred(OUTCOME, unit_values.values.outcome, unit_values.is_present)}
    if unit_values.values.denominator is not None:
        variables[DENOMINATOR] = centred(DENOMINATOR, unit_values.values.denominator, unit_values.is_present)
    for variable, (value, is_known) in zip(
        itertools.count(COVARIATES, _VARIABLES_PER_COVARIATE), unit_values.covariates, strict=False
    ):
        variables[variable] = centred(variable, value, unit_values.is_present if is_known is None else is_known)
        if is_known is not None:
            variables[variable + 1] = (1 if unit_values.is_present is None else unit_values.is_present) - is_known
    return variables


def _terms(needs: Needs, unit_values: UnitValues, origins: Mapping[int, nw.Expr]) -> _Terms:
    variables = _variables(unit_values, origins)
    size, variance = unit_values.values.size, unit_values.values.variance
    outcome = variables[OUTCOME]
    if size is not None and variance is not None:
        squares = size * outcome * outcome + (size - 1) * variance
        products = {(ONE, ONE): size, (ONE, OUTCOME): size * outcome, (OUTCOME, OUTCOME): squares}
        return _Terms(products, cubes=None, users=None)
    products = {(ONE, variable): value for variable, value in variables.items()}
    if unit_values.is_present is not None:
        products[ONE, ONE] = unit_values.is_present
    for first, second in itertools.combinations_with_replacement(variables, 2):
        products[first, second] = variables[first] * variables[second]
    if needs.is_binary and DENOMINATOR not in variables:  # 0 and 1 are their own powers
        del products[OUTCOME, OUTCOME]
        return _Terms(products, cubes=None, users=size)
    return _Terms(products, cubes=products[OUTCOME, OUTCOME] * outcome, users=size)


def _change(now: _Terms, earlier: _Terms) -> _Terms:
    """What one event changed in its unit's terms. If `now` has no count of units, that count is 1."""
    products = {pair: now.products.get(pair, 1) - term for pair, term in earlier.products.items()}
    cubes = None if now.cubes is None or earlier.cubes is None else now.cubes - earlier.cubes
    return _Terms(products, cubes, users=None)


def _sum_terms(
    source: Source, units: Units, keys: Sequence[str], terms: Sequence[_Terms]
) -> tuple[Table, dict[str, Floats]]:
    """Run the group-by. It gives the keys of each cell, and each term's sum under a name such as "cubes_of0"."""
    columns = {} if units.is_new is None else {"rows": units.is_new}
    for metric, (own, fault_counts) in enumerate(zip(terms, units.fault_counts, strict=True)):
        named = {f"product{i}_{j}": term for (i, j), term in own.products.items()}
        optional = {"cubes": own.cubes, "users": own.users, **fault_counts._asdict()}
        named |= {part: term for part, term in optional.items() if term is not None}
        columns |= {f"{part}_of{metric}": term for part, term in named.items()}
    return source.engine.sum_by(units.frame, keys, columns)


def _read_metric(source: Source, sums: Mapping[str, Floats], metric: int, terms: _Terms, rows: Floats) -> MetricCells:
    """Put one metric's sums into its matrix of products, and fill in those that follow from the others."""
    needs = source.needs[metric]
    covariates = tuple(
        column
        for column in (*needs.covariates, *needs.lookbacks)
        if column not in source.texts
        for _ in range(_VARIABLES_PER_COVARIATE)
    )
    size = COVARIATES + len(covariates)

    def read(part: str, default: Floats) -> Floats:
        return sums.get(f"{part}_of{metric}", default)

    products, origins, zeros = np.zeros((len(rows), size, size)), np.zeros((len(rows), size)), np.zeros(len(rows))
    products[:, ONE, ONE] = rows
    for i, j in terms.products:
        products[:, i, j] = products[:, j, i] = read(f"product{i}_{j}", zeros)
    if (ONE, DENOMINATOR) not in terms.products:
        origins[:, DENOMINATOR] = 1
    cubes = read("cubes", zeros + np.nan)
    if (OUTCOME, OUTCOME) not in terms.products:
        cubes = products[:, OUTCOME, OUTCOME] = products[:, ONE, OUTCOME]
    users = read("users", products[:, ONE, ONE])
    cell_counts = CellCounts(np.where(np.isnan(users), 0, users), *(read(part, zeros) for part in FaultCounts._fields))
    return MetricCells(Moments(origins, products, cubes), cell_counts, covariates)


def read_keys(source: Source, table: Table, groups: Sequence[str], *, has_cohorts: bool) -> Keys:
    coded = {name: CodedColumn.of(table, name) for name in groups}
    variant, day, cohort = CodedColumn.of(table, "variant"), None, np.zeros(len(table), np.intp)
    if source.has_days:

        def days(name: str) -> CodedColumn:
            if source.days is not None:
                return source.days._replace(codes=float_array(table, name).astype(np.intp))
            return CodedColumn.of_days(table.select(day=nw.col(name)), exact=source.is_cumulative)

        day = days("day")
        cohort = np.maximum(days("cohort").codes_among(day), 0) if has_cohorts else day.codes
    return Keys(coded, variant, day, cohort)


def _group_by(
    source: Source, groups: Sequence[str], thresholds: Sequence[Thresholds], origins: Sequence[Mapping[int, nw.Expr]]
) -> tuple[Cells, dict[str, CodedColumn]]:
    """Make the cells in one pass. They are also split by the text covariates, whose values are given beside them."""
    units = read_units(source, groups, thresholds)
    terms = [_terms(*each) for each in zip(source.needs, units.metrics, origins, strict=True)]
    if units.earlier is not None:
        earlier = [_terms(*each) for each in zip(source.needs, units.earlier, origins, strict=True)]
        terms = [_change(now, before) for now, before in zip(terms, earlier, strict=True)]
    keys = [*groups, "variant", *source.texts.values()]
    if source.has_days:
        keys += ["day", "cohort"] if source.has_units else ["day"]
    if source.has_units and (source.keys_may_be_null or not source.has_days):
        keys.append("placement")
    table, sums = _sum_terms(source, units, keys, terms)
    if not len(table):
        raise ValueError("the data have no rows" if source.chosen is None else "no row has one of the chosen variants")

    coded, rows = read_keys(source, table, groups, has_cohorts=source.has_units), sums.get("rows", sums["count"])
    placement = float_array(table, "placement") if "placement" in keys else np.full(len(rows), PLACED)
    is_placed = (placement >= PLACED) & ~coded.variant.is_missing
    if coded.day is not None:
        is_placed &= ~coded.day.is_missing
    is_mixed = is_placed & (placement > PLACED)
    kept = np.flatnonzero(is_placed & ~is_mixed)
    if not len(kept):
        need = "both a variant and a time" if source.has_days else "a variant"
        raise ValueError("every unit is in several variants" if is_mixed.any() else f"no row has {need}")
    metrics = [_read_metric(source, sums, metric, own, rows) for metric, own in enumerate(terms)]
    mixed = round((rows[is_mixed] / placement[is_mixed]).sum())
    cells = Cells(coded, rows, metrics, unplaced=coded.take(np.flatnonzero(~is_placed)), mixed_units=mixed)
    texts = {column: CodedColumn.of(table, name).take(kept) for column, name in source.texts.items()}
    return cells if len(kept) == len(rows) else cells.take(kept), texts


def _origins(needs: Needs, metric_cells: MetricCells, arm: Indices, experiment: Indices) -> dict[int, Floats]:
    """For each arm, an origin for each variable whose sum of squares hides its variance in some arm.

    A covariate has one origin in all of an experiment's arms, since its missing values are put there.
    """
    variables = list(range(COVARIATES, COVARIATES + len(metric_cells.covariates), _VARIABLES_PER_COVARIATE))
    if not (needs.is_count or needs.quantile):
        variables += [OUTCOME, DENOMINATOR]
    products, found = metric_cells.moments.products, {}
    for variable in variables:
        counts = products[:, ONE, ONE] - (products[:, ONE, variable + 1] if variable >= COVARIATES else 0)
        terms = counts, products[:, ONE, variable], products[:, variable, variable]
        count, total, squares = (np.bincount(arm, term) for term in terms)
        if not ((count > 1) & (squares - total * total / count < _LEAST_VARIANCE * squares)).any():
            continue
        if variable >= COVARIATES:
            is_placed = np.isfinite(total)
            count, total = (
                np.bincount(experiment, np.where(is_placed, sums, 0))[experiment] for sums in (count, total)
            )
        found[variable] = np.nan_to_num(total / count, nan=0, posinf=0, neginf=0)
    return found


def _with_indicators(cells: Cells, texts: Mapping[str, CodedColumn], needs: Sequence[Needs]) -> Cells:
    """Merge the cells that differ only in their text covariates, whose categories become indicators."""
    keys = cells.keys
    places = combine_codes(keys.group_codes(list(keys.groups)), keys.variant.codes, keys.day_codes, keys.cohort)
    examples, metrics = representatives(places), []
    categories = {}
    for column, coded in texts.items():
        commonest_first = np.argsort(-np.bincount(coded.codes, cells.rows), kind="stable")
        # One category is the baseline, and has no indicator: the commonest, or else all of the rare ones together.
        has_few = len(coded.values) <= _MOST_CATEGORIES + 1
        commonest = commonest_first[: _MOST_CATEGORIES + 1]
        categories[column] = commonest[1:] if has_few else commonest[:-1]
    for own, (moments, cell_counts, covariates) in zip(needs, cells.metrics, strict=True):
        columns = [column for column in own.covariates if column in texts]
        covariates += tuple(column for column in columns for _ in categories[column])
        origins = np.zeros((len(examples), COVARIATES + len(covariates)))
        origins[:, : moments.origins.shape[1]] = moments.origins[examples]
        products, cubes = np.zeros((*origins.shape, origins.shape[1])), np.zeros(len(origins))
        for chunk in np.array_split(np.argsort(places, kind="stable"), len(places) // _CHUNK + 1):
            indicators = [texts[column].codes[chunk, np.newaxis] == categories[column] for column in columns]
            span = slice(places[chunk[0]], places[chunk[-1]] + 1)
            part = moments.take(chunk).with_indicators(np.hstack([np.zeros((len(chunk), 0)), *indicators]))
            part = part.merged(places[chunk] - span.start, origins[span])
            products[span] += part.products
            cubes[span] += part.cubes
        cell_counts = CellCounts(*(sum_by_code(places, counts) for counts in cell_counts))
        metrics.append(MetricCells(Moments(origins, products, cubes), cell_counts, covariates))
    return cells._replace(keys=keys.take(examples), rows=sum_by_code(places, cells.rows), metrics=metrics)


def add_up(source: Source, groups: Sequence[str], thresholds: Sequence[Thresholds]) -> Cells:
    """Every metric's moments. Values that lie far from 0 beside their spread take a second pass, about their means."""
    cells, texts = _group_by(source, groups, thresholds, [{} for _ in thresholds])
    keys = cells.keys
    arm = combine_codes(keys.group_codes(groups), keys.variant.codes)
    examples = representatives(arm)
    experiment = keys.group_codes(source.columns.by_keys)[examples]
    origins = [_origins(*each, arm, experiment) for each in zip(source.needs, cells.metrics, strict=True)]
    if any(origins):
        arms = _arm_labels(keys, groups, examples)
        tables = {
            f"{metric} {variable}": dict(zip(arms, values.tolist(), strict=True))
            for metric, own in enumerate(origins)
            for variable, values in own.items()
        }
        source, found = source.with_constants([*groups, "variant"], tables, default=0)
        by_metric = [
            {variable: found[f"{metric} {variable}"] for variable in own} for metric, own in enumerate(origins)
        ]
        cells, texts = _group_by(source, groups, thresholds, by_metric)
        arms = _arm_labels(cells.keys, groups, np.arange(len(cells.rows)))
        for metric, own in enumerate(origins):
            for variable in own:
                table = tables[f"{metric} {variable}"]
                cells.metrics[metric].moments.origins[:, variable] = [table.get(label, 0) for label in arms]
    return _with_indicators(cells, texts, source.needs) if texts else cells


def _arm_labels(keys: Keys, groups: Sequence[str], cells: Indices) -> list[tuple[object, ...]]:
    variants = [keys.variant.values[code] for code in keys.variant.codes[cells]]
    return [(*group, variant) for group, variant in zip(keys.values(groups, cells), variants, strict=True)]
