"""`analyze` for one metric of one experiment, written plainly and slowly from docs/method.md, a unit at a time."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy import stats

import tossup as ts
from tossup.distributions import InverseGamma

Z = stats.norm.ppf(0.975)


def without_mixed_units(rows):
    return rows[rows.groupby("user")["arm"].transform("nunique") == 1]


def units_of(rows, metric, has_units, missing):
    """A row for each independent unit, with its arm, cohort and stratum, its x and y, and its covariates."""
    needs = metric.needs
    rows = rows.assign(cohort=rows.groupby("user")["day"].transform("min") if has_units else rows["day"])
    if missing == "zero":
        rows = rows.fillna(dict.fromkeys(needs.required, 0))
    texts = {c: rows.groupby("user")[c].transform("min") if has_units else rows[c] for c in needs.covariates}
    rows = rows.assign(**{c: values for c, values in texts.items() if not pd.api.types.is_numeric_dtype(values)})
    rows = rows.dropna(subset=list(needs.required))
    units = rows.assign(x=rows[needs.outcome] * 1.0, y=rows[needs.denominator] * 1.0 if needs.denominator else 1.0)
    if has_units and not (needs.per_event and needs.quantile):
        how = {c: "mean" if pd.api.types.is_numeric_dtype(rows[c]) else "first" for c in needs.covariates}
        units = units.groupby(["arm", "stratum", "user"], as_index=False).agg(
            {"x": "sum", "y": "sum", "cohort": "min", **how}
        )
        if not (needs.denominator or needs.per_event):
            units["y"] = 1.0
        if needs.is_binary and not needs.per_event:
            units["x"] = 1.0 * (units["x"] > 0)
    return units


def cap_of(values, q):
    return np.quantile(values[values != 0].abs(), q)


def regressors(units, covariates):
    columns = []
    for name in covariates:
        if pd.api.types.is_numeric_dtype(units[name]):
            columns += [units[name].fillna(0), units[name].isna()]
        else:
            columns.append(pd.get_dummies(units[name].fillna("none")))
    return pd.concat(columns, axis=1).to_numpy(float)


def adjusted(units, covariates):
    """Regress on the covariates, and return four things.

    They are the units with x less what the covariates predict, the share of x's variance that is left, the share of the
    degrees of freedom that is left, and the factor by which the slopes' error multiplies a variance.
    """
    if not covariates:
        return units, 1, 1, 1
    c, by_arm = regressors(units, covariates), units.groupby("arm")
    residuals = units["x"] - units["y"] * by_arm["x"].transform("sum") / by_arm["y"].transform("sum")
    within = c - pd.DataFrame(c).groupby(units["arm"].to_numpy()).transform("mean").to_numpy()
    slopes, _, rank, _ = np.linalg.lstsq(within, residuals, rcond=1e-9)
    left = ((residuals - within @ slopes) ** 2).sum() / (residuals**2).sum()
    between = c - c.mean(axis=0) - within
    imbalance = np.trace(np.linalg.pinv(within.T @ within, 1e-12) @ between.T @ between) / (by_arm.ngroups - 1)
    share_of_df = 1 - rank / (len(units) - by_arm.ngroups)
    return units.assign(x=units["x"] - (c - c.mean(axis=0)) @ slopes), left, share_of_df, (1 + imbalance) / share_of_df


def pair(units, arms, shares, variance_function):
    """Two arms on the blocks that they share."""
    blocks = [
        (stratum, [block[block["arm"] == arm] for arm in arms])
        for (stratum, _), block in units[units["arm"].isin(arms)].groupby(["stratum", "cohort"])
        if block["arm"].nunique() == 2
    ]
    is_multiplicative = all(arm_block["raw"].sum() >= 0 for _, arm_blocks in blocks for arm_block in arm_blocks)
    table = pd.DataFrame(
        {
            "stratum": stratum,
            "side": side,
            "arm_block": arm_block,
            "block": i,
            "x": arm_block["x"].sum(),
            "y": arm_block["y"].sum(),
        }
        | {"raw": arm_block["raw"].sum(), "share": sum(1 / shares[stratum][arm] for arm in arms)}
        for i, (stratum, arm_blocks) in enumerate(blocks)
        for side, arm_block in enumerate(arm_blocks)
    )

    def total(values, *keys):
        return values.groupby([table[key] for key in keys]).transform("sum")

    w = table["share"] * (1 - table["y"] / total(table["y"], "block"))
    local = total(w * table["x"], "stratum", "side") / total(w * table["y"], "stratum", "side")
    loading = local.clip(lower=0) if is_multiplicative else 1
    effect = (total(table["x"] - local * table["y"], "block") / total(loading * table["y"], "block")).fillna(0)
    fitted, in_block = local + loading * effect, (loading * table["y"] / total(loading * table["y"], "block")).fillna(0)
    equal_units = table["y"] ** 2 / [(arm_block["y"] ** 2).sum() for arm_block in table["arm_block"]]
    in_stratum = w * table["y"] / total(w * table["y"], "stratum", "side")
    leverage = (in_block + (1 - in_block) * in_stratum) / equal_units
    squares = pd.Series([((p["x"] - f * p["y"]) ** 2).sum() for p, f in zip(table["arm_block"], fitted, strict=True)])
    rate = total(table["raw"], "block") / total(table["y"], "block")
    spread = {"constant": 1, "poisson": rate, "binomial": rate * (1 - rate)}[variance_function]
    sides = []
    for side in (0, 1):
        own = table["side"] == side
        weighted, parts = (w * table["y"])[own], (w * w * table["y"])[own]
        sides.append(
            SimpleNamespace(
                point=(w * table["x"])[own].sum() / weighted.sum(),
                variance=(w * w * squares / (1 - leverage))[own].sum() / weighted.sum() ** 2,
                exposure=weighted.sum() * (weighted * spread).sum() / (parts * spread).sum(),
                units=weighted.sum() ** 2 / (weighted**2 / equal_units).sum(),
                own_df=parts.sum() ** 2 / (parts**2 / (equal_units * (1 - leverage))).sum(),
            )
        )
    first, second = sides
    df = (1 / first.exposure + 1 / second.exposure) ** 2 / sum(1 / s.exposure**2 / s.own_df for s in sides)
    return first, second, df, is_multiplicative


def linked(units, control, shares, variance_function):
    """A row for each arm, in the order of their names."""
    pairs = {
        arm: pair(units, [arm, control], shares, variance_function) for arm in sorted(set(units["arm"]) - {control})
    }
    theirs = pd.DataFrame(vars(found[1]) for found in pairs.values())
    base = theirs.max().to_dict()
    base["point"] = np.average(theirs["point"], weights=theirs["exposure"])
    base["variance"] = np.average(theirs["variance"] * theirs["exposure"], weights=theirs["own_df"]) / base["exposure"]
    rows = {control: base | {"df": max(base["own_df"], *(found[2] for found in pairs.values()))}}
    for arm, (own, other, df, is_multiplicative) in pairs.items():
        inflation = 1 + own.exposure * (1 / other.exposure - 1 / base["exposure"])
        is_multiplicative &= other.point > 3 * np.sqrt(other.variance)
        scale = base["point"] / other.point if is_multiplicative else 1
        if is_multiplicative and variance_function != "constant":
            of_own, of_other, of_base = (
                (1 - side["point"] * (variance_function == "binomial")) / side["point"] / side["exposure"]
                for side in (vars(own), vars(other), base)
            )
            inflation = 1 + max(of_other - of_base, 0) / of_own
        failures_left = min(1, (1 - own.point * scale) / (1 - own.point)) if variance_function == "binomial" else 1
        rows[arm] = {
            "point": own.point * scale if is_multiplicative else own.point + base["point"] - other.point,
            "variance": own.variance * inflation * scale**2,
            "exposure": own.exposure / inflation / scale * failures_left,
            "units": own.units / inflation,
            "own_df": own.own_df,
            "df": max(df, own.own_df),
        }
    return pd.DataFrame(rows).T.sort_index()


def raised(own, weights, skewness, n):
    """Each arm's spread, raised towards the pooled one as far as skew may have hidden it."""
    share_seen = 1 - 1.96 * abs(skewness) / np.sqrt(n)
    return np.clip(np.average(own, weights=weights), own, np.where(share_seen > 0, own / share_seen, np.inf))


def skewed(units, point, variance, n, df):
    """The inverse Gamma posterior, if the values call for one."""
    deviations = units["x"] - units.groupby("arm")["x"].transform("mean")
    skewness = stats.skew(deviations)
    if skewness <= max(1, deviations.std(ddof=0) / abs(units["x"].mean()) / 2) or (point <= 0).any():
        return None
    cubes, squares = ((deviations**power).groupby(units["arm"]).sum() for power in (3, 2))
    largest_share, own = (cubes / squares / units.groupby("arm")["x"].sum()).clip(0, 1), variance * n / point**2
    shape = n / np.maximum(raised(own, n, skewness, n), own * (1 + largest_share)) / (stats.t.ppf(0.975, df) / Z) ** 2
    return InverseGamma(shape, shape * point)


def posterior(units, metric, control, shares, has_units):
    """The arms' posterior, if they all have many units."""
    needs, units = metric.needs, units.assign(raw=units["x"])
    skewness = stats.skew(units["x"] - units.groupby("arm")["x"].transform("mean"))
    changed, share_left, share_of_df, inflation = adjusted(units, needs.covariates)
    kind = "binomial" if isinstance(metric, ts.Conversion) else "poisson" if needs.is_count else "constant"
    found = linked(changed, control, shares, kind)
    point, n = found["point"], found["units"]
    if kind == "constant":
        variance, df = found["variance"] * inflation, found["df"] * share_of_df
        scale = np.sqrt(raised(variance * n, n, skewness, n) / n)
        return skewed(units, point, variance, n, df) or ts.StudentT(df, point, scale)

    dispersion, df = 1, np.inf
    if not needs.is_binary or (has_units and needs.per_event):
        unadjusted = linked(units, control, shares, kind)
        own = (
            unadjusted["variance"]
            * unadjusted["exposure"]
            / unadjusted["point"]
            / (1 - unadjusted["point"] * (kind == "binomial"))
        )
        df, own_df = unadjusted["own_df"].sum(), unadjusted["own_df"]
        low, high = (own * own_df / stats.chi2.ppf(q, own_df) for q in (0.975, 0.025))
        high = np.maximum(high, raised(own, own_df, skewness, unadjusted["units"]))
        dispersion = np.maximum(np.clip(np.average(own, weights=own_df), low, high), 1)
        df = df if has_units else df * (dispersion / (dispersion - 1)) ** 2
    exposure = found["exposure"] / dispersion / (share_left * inflation)
    trials = exposure / (stats.t.ppf(0.975, df) / Z) ** 2
    if kind == "binomial":
        return ts.Beta.from_counts(point * trials, trials, "auto")
    as_mean = skewed(units, point, point / exposure, n, df) if (dispersion > 2).all() else None
    return as_mean or ts.Gamma.from_counts(point * trials, trials, "auto")


def analyze(rows, metric, control, *, has_units, shares, missing):
    """For each day and arm, its n, its mean, and the interval of its difference from the control.

    `rows` has the columns "arm", "day", "user" and "stratum". `shares` has each stratum's split.
    """
    needs, rows = metric.needs, without_mixed_units(rows) if has_units else rows
    caps = {}
    if needs.cap:
        everything = units_of(rows.assign(stratum=0), metric, has_units, missing)
        capped = ["x", "y"] if needs.denominator else ["x"]
        caps = {name: cap_of(everything[name], needs.cap) for name in capped}
    found = []
    for day in sorted(set(rows["day"])):
        units = units_of(rows[rows["day"] <= day], metric, has_units, missing)
        units = units.assign(**{name: units[name].clip(-cap, cap) for name, cap in caps.items()})
        arms, names = posterior(units, metric, control, shares, has_units), sorted(set(units["arm"]))
        means = ts.compare(arms).mean
        for i, name in enumerate(names):
            ends = (np.nan,) * 2 if name == control else ts.difference(arms[i], arms[names.index(control)]).interval()
            found.append([day, name, (units["arm"] == name).sum(), means[i], *ends])
    return pd.DataFrame(found, columns=["day", "variant", "n", "mean", "difference_low", "difference_high"])
