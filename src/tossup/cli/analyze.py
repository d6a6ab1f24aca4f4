"""Analyse the experiment in a CSV, gzipped CSV or Parquet file."""

from __future__ import annotations

import glob
from argparse import BooleanOptionalAction
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

from tossup.cli._options import add_level, add_prior

if TYPE_CHECKING:
    import argparse

    from tossup.tables import Analysis, Metric

_APPLIES_TO = {
    "trials": ["conversion"],
    "exposure": ["count"],
    "covariate": ["mean", "conversion", "ratio"],
    "cap": ["mean"],
    "n": ["mean", "count"],
    "variance": ["mean"],
    "per_event": ["unit"],
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path)
    parser.add_argument("--variant", required=True, metavar="COL", help="the column that names each row's arm")
    parser.add_argument("--control", metavar="NAME", help="the variant to measure lift against")
    parser.add_argument("--variants", nargs="+", metavar="NAME", help="compare these, and leave other labels out")
    parser.add_argument("--unit", metavar="COL", help="what was randomised, where rows are its events")
    metrics = parser.add_argument_group("metrics; each may be given several times")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    metrics.add_argument("--conversion", metavar="COL", help="0/1 or true/false; or counts, with --trials", **repeated)
    metrics.add_argument("--count", metavar="COL", help="events for each row", **repeated)
    metrics.add_argument("--mean", metavar="COL", help="any number, such as revenue", **repeated)
    metrics.add_argument("--ratio", nargs=2, metavar=("COL", "PER_COL"), help="one total over another", **repeated)
    metrics.add_argument("--quantile", nargs=2, metavar=("COL", "Q"), help="a percentile, such as 0.9", **repeated)
    metrics.add_argument("--per-event", metavar="COL", help="with --unit: a metric that is not per unit", **repeated)
    metrics.add_argument("--minimize", metavar="COL", help="a metric for which lower is better", **repeated)
    parser.add_argument("--trials", metavar="COL", help="for --conversion, where rows are aggregated")
    parser.add_argument("--exposure", metavar="COL", help="for --count (default: 1 for each row)")
    parser.add_argument("--covariate", metavar="COL", help="a value from before the experiment", **repeated)
    parser.add_argument("--cap", type=float, metavar="Q", help="for --mean: cut values at this quantile, such as 0.999")
    parser.add_argument("--n", metavar="COL", help="for --mean and --count: the users in each aggregated row")
    parser.add_argument("--variance", metavar="COL", help="for --mean, with --n: each row's sample variance")
    parser.add_argument("--by", metavar="COL", help="analyse each value of this column apart", **repeated)
    parser.add_argument("--time", metavar="COL", help="ISO dates, timestamps or day numbers, for a result on each day")
    parser.add_argument("--cumulative", action=BooleanOptionalAction, help="whether rows are running totals")
    parser.add_argument("--split", metavar="NAME=SHARE", help="a variant's intended share (default: even)", **repeated)
    parser.add_argument(
        "--missing", choices=["flag", "drop", "zero"], default="flag", help="for empty values (default: flag)"
    )
    parser.add_argument("--skip", type=int, metavar="N", help="lines above the header, where they are not found")
    add_prior(parser)
    add_level(parser)


def _metrics(options: argparse.Namespace) -> dict[str, Metric]:
    from tossup.tables import Conversion, Count, Mean, Quantile, Ratio

    def common(column: str) -> dict[str, Any]:
        return {"minimize": column in options.minimize}

    def adjusted(column: str) -> dict[str, Any]:
        per = "event" if column in options.per_event else "unit"
        return {"covariate": options.covariate or None, "per": per, **common(column)}

    spread = {"cap": options.cap, "n": options.n, "variance": options.variance}
    kinds: list[tuple[str, Metric]] = [
        *((c, Conversion(c, options.trials, prior=options.prior, **adjusted(c))) for c in options.conversion),
        *((c, Count(c, options.exposure, n=options.n, **common(c))) for c in options.count),
        *((c, Mean(c, **spread, **adjusted(c))) for c in options.mean),
        *((f"{c}/{per}", Ratio(c, per, covariate=options.covariate or None, **common(c))) for c, per in options.ratio),
        *((f"{c} p{100 * float(q):g}", Quantile(c, float(q), **common(c))) for c, q in options.quantile),
    ]
    if not kinds:
        raise ValueError("give at least one of --conversion, --count, --mean, --ratio and --quantile")
    if strays := set(options.minimize) - {metric.columns[0] for _, metric in kinds}:
        raise ValueError(f"--minimize names {strays.pop()!r}, which is not one of the metrics")
    if strays := set(options.per_event) - {*options.conversion, *options.mean}:
        raise ValueError(f"--per-event names {strays.pop()!r}, which is not a --conversion or a --mean")
    for option, needed in _APPLIES_TO.items():
        if getattr(options, option) not in (None, []) and not any(getattr(options, name) for name in needed):
            raise ValueError(f"--{option.replace('_', '-')} applies to --{' or --'.join(needed)}, which was not given")
    names = [name for name, _ in kinds]
    return {name if names.count(name) == 1 else f"{name} ({type(m).__name__.lower()})": m for name, m in kinds}


def _split(shares: list[str]) -> dict[str, float] | None:
    try:
        split = {normalize("NFC", name): float(share) for name, share in (text.rsplit("=", 1) for text in shares)}
    except ValueError:
        raise ValueError(f"write each --split as NAME=SHARE, such as A=0.9, not {shares}") from None
    if len(split) < len(shares):
        raise ValueError(f"--split names a variant twice, in {shares}")
    return split or None


def _read(connection: Any, path: Path, numeric: set[str], time: str | None, skip: int | None) -> Any:
    """The file as a lazy relation: `numeric` columns as numbers, and the rest as text."""
    import duckdb

    if not path.is_file():
        raise ValueError(f"there is no file {str(path)!r}")
    if not path.stat().st_size:
        raise ValueError(f"{str(path)!r} is empty")
    pattern = glob.escape(str(path.resolve()))
    if path.suffix.lower() in (".parquet", ".pq"):
        table = connection.read_parquet(pattern, hive_partitioning=False)
    else:
        # Only the delimiter and a title are guessed. Variants 01 and 1 differ, 01/02/2025 is no date, and an
        # apostrophe or a # must not swallow rows.
        title: dict[str, Any] = {} if skip is None else {"skiprows": skip}
        table = connection.read_csv(
            pattern, header=True, all_varchar=True, quotechar='"', escapechar='"', comment="", hive_partitioning=False,
            **title,
        )  # fmt: skip
        if len(table.columns) == 1 or not numeric & set(table.columns):
            raise ValueError(
                f"the header of {str(path)!r} was read as {table.columns}, which has no {min(numeric)!r}. If that "
                "is not the header: every row needs the same number of fields, so remove any short row or footer, "
                "and pass --skip for a title above it"
            )

    def typed(position: int, column: str) -> str:
        text = f"nullif(trim(#{position}::VARCHAR), '')"
        if column not in numeric:
            return (
                f"#{position}"
                if column == time and table.types[position - 1] != "VARCHAR"
                else f"nfc_normalize({text})"
            )
        name = duckdb.ConstantExpression(f"column {column!r} holds '")
        complaint = f"error({name} || {text} || ''', which is not a plain number')"
        return (
            f"coalesce(try_cast(#{position} AS DOUBLE), try_cast({text} AS BOOLEAN)::DOUBLE, "
            f"CASE WHEN {text} IS NOT NULL THEN {complaint} END)"
        )

    columns = list(enumerate(table.columns, 1))
    table = table.filter(" OR ".join(f"#{position} IS NOT NULL" for position, _ in columns))  # spreadsheets' empty rows
    return table.select(*(duckdb.SQLExpression(typed(*column)).alias(column[1]) for column in columns))


def run(options: argparse.Namespace) -> Analysis:
    try:
        import duckdb
        import pyarrow  # noqa: F401 (it carries DuckDB's results)
    except ImportError as error:
        raise ValueError(f"reading files needs {error.name}: install tossup with its 'cli' extra") from None
    from tossup.tables import analyze

    metrics, connection = _metrics(options), duckdb.connect()
    numeric = {column for metric in metrics.values() for column in metric.columns}
    try:
        return analyze(
            _read(connection, options.file, numeric, options.time, options.skip),
            options.variant,
            metrics,
            control=options.control and normalize("NFC", options.control),
            variants=options.variants and [normalize("NFC", name) for name in options.variants],
            unit=options.unit,
            by=options.by,
            time=options.time,
            cumulative=options.cumulative,
            split=_split(options.split),
            missing=options.missing,
            level=options.level,
        )
    except (duckdb.Error, OSError) as error:
        cause = str(error).partition("\nPossible")[0].partition("\nThe search space")[0].strip()
        if "sniffing" in cause:
            cause = "its rows do not all have the same number of fields, the same line ends, and closed quotes"
        raise ValueError(f"cannot read {str(options.file)!r}: {cause}") from None
