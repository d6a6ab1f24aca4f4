"""Findings across many metrics, and the page and the printed report that show them."""

import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from test_shipping import METRICS, daily, totals

import tossup as ts

NAMES = [f"m{number}" for number in range(30)]
MANY = {name: ts.Conversion(name, "n") for name in NAMES}


def scorecards(tests, lifts=0.0, days=1, parts=1):
    """Thirty metrics, where "z" is the control of four arms. `lifts` has axes (metric, arm)."""
    test, day, part, arm = np.indices((tests, days, parts, 4)).reshape(4, -1)
    rates = np.linspace(0.02, 0.3, 30)[:, np.newaxis] * (1 + np.broadcast_to(lifts, (30, 4)))
    size = 20_000 // (days * parts)
    counts = np.random.default_rng(0).binomial(size, rates[:, arm])
    keys = {"test": test, "day": day, "part": part, "arm": np.array([*"zabc"])[arm], "n": size}
    return pd.DataFrame(keys | dict(zip(NAMES, counts, strict=True)))


def findings(frame, **options):
    table = ts.analyze(frame, "arm", MANY, by="test", control="z", **options).table
    return table.assign(is_found=table["finding"].isin(["better", "worse"]))


def test_findings_are_benjamini_and_hochbergs():
    table = findings(scorecards(30, np.outer(np.linspace(-0.1, 0.1, 30), [0, 1, 0, 0.5])))
    assert table["finding"][table["variant"] == "z"].isna().all()
    for _, own in table.dropna(subset="lift").groupby("test"):
        chance = own["prob_beats_control"]
        is_found = stats.false_discovery_control(2 * np.minimum(chance, 1 - chance)) <= 0.05
        assert (
            own["finding"].tolist() == np.where(is_found, np.where(chance > 0.5, "better", "worse"), "unclear").tolist()
        )


@pytest.mark.slow
def test_false_findings_are_rare_and_real_ones_are_found():
    pages = findings(scorecards(2000)).groupby("test")["is_found"].any().mean()
    with_segments = findings(scorecards(300, parts=3), segments="part").groupby("test")["is_found"].any().mean()
    ever = findings(scorecards(300, days=14), time="day").groupby("test")["is_found"].any().mean()
    lifts = np.zeros((30, 4))
    lifts[20:, 1] = 0.06
    table = findings(scorecards(500, lifts))
    is_real = (table["variant"] == "a") & table["metric"].isin(NAMES[20:])
    false_share = (table["is_found"] & ~is_real).groupby(table["test"]).sum() / table.groupby("test")["is_found"].sum()
    power = table["is_found"][is_real].mean()
    print(f"A/A pages {pages:.1%}, with segments {with_segments:.1%}, on any of 14 days {ever:.1%}")
    print(f"false findings {false_share.fillna(0).mean():.1%}, power {power:.0%}")
    assert max(pages, with_segments, false_share.fillna(0).mean()) < 0.06
    assert power > 0.6


def test_a_finding_follows_the_metrics_direction_and_never_the_prior_alone():
    assert totals([4000, 4400], [2000, 2400]).table["finding"].dropna().tolist() == ["better", "worse"]
    sure = ts.LiftPrior(sd=0.002, mean=-0.05)
    table = totals([40, 40], 20, n=1000, lift_prior=sure).table
    assert table["lift_high"].max() < 0
    assert set(table["finding"].dropna()) == {"unclear"}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data * (self.lasttag != "style") + " "


@pytest.mark.parametrize("options", [{"segments": "part"}, {"by": "part"}, {"control": None}], ids=str)
def test_the_page_is_self_contained_and_names_stay_text(tmp_path, options):
    hostile = '</div><script src="x">"&é'
    frame = daily(np.random.default_rng(0), [0.04, 0.08], [1e-7, 1e-7], 2, 4, 10**8).rename(columns={"test": "part"})
    frame[["arm", "part"]] = frame[["arm", "part"]].astype(str) + hostile
    metrics = {hostile: METRICS["sales"], "errors": METRICS["errors"], "tiny": ts.Count("errors", exposure="n")}
    result = ts.analyze(frame, "arm", metrics, time="day", **{"control": "0" + hostile} | options)
    html = result.to_html(tmp_path / "report.html")
    page = Page(html)
    assert (tmp_path / "report.html").read_text(encoding="utf-8") == html
    assert result._repr_html_() in html
    assert not page.tags & {"script", "link", "img"}
    assert not page.attributes & {"src", "href"}
    assert hostile in page.text
    assert not re.search(r"\de[-+]\d|\bnan\b", page.text)
    if "segments" in options:
        assert all(words in page.text for words in ("Ship 1", "Lift by day", "Segments", "Health checks", "per 1,000"))


def test_a_page_of_equal_arms_calls_nothing_better_or_worse():
    result = ts.analyze(scorecards(1), "arm", MANY, control="z")
    assert ((result.table["lift_low"] > 0) | (result.table["lift_high"] < 0)).any()
    html = result.to_html(title="Spring <sale>")
    assert not re.search(r"\b(better|worse)\b", Page(html).text)
    assert not re.search(r'class="(line )?(good|bad)"', html)
    assert html.count("Spring &lt;sale&gt;") == 2


def test_the_page_says_why_a_winner_cannot_ship():
    result = totals([4000, 4400, 4900], [2000, 2000, 3000])
    html = result.to_html(decision=result.decide("sales", {"errors": 0.15}))
    banner, grid, details = (" ".join(Page(part).text.split()) for part in re.split("<h2>Results|<h2>Details", html))
    assert "B and C against A" in banner
    assert re.search(r"B ships .* C ruled out it passes on sales, but errors .* past its 15% margin", banner)
    assert re.search(r"errors a guardrail, which may worsen by 15% \(a rise\) .* passes .* fails", grid)
    assert "C cannot ship, because it fails the guardrail errors" in details
    assert "best choice" not in details


def test_the_printed_report_is_whole_and_says_things_once():
    frame = scorecards(1, parts=2)
    frame = pd.concat([frame, frame[:1].assign(arm=None)])
    text = str(ts.analyze(frame, "arm", MANY, control="z"))
    lines = [line.split()[:2] for line in text.splitlines()[1:121]]
    assert lines == [[name, arm] for name in NAMES for arm in "zabc"]
    assert text.count("Prior") == text.count("rows with no variant are left out") == 1
    assert "On every metric, for every variant: rows with no variant" in text


def test_a_report_too_long_to_print_keeps_the_overall_rows():
    text = str(ts.analyze(scorecards(1, parts=10), "arm", MANY, control="z", segments="part"))
    assert text.count("(all)") == 120
    assert "of 1,320 rows are the overall results, and the segments that have a finding" in text
