import io
import itertools
import runpy
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

matplotlib.use("agg")
from matplotlib import pyplot as plt

import tossup as ts
from tossup import plot

GALLERY = runpy.run_path(str(Path(__file__).parents[2] / "docs/gallery.py"))["panels"]()
SYNTHS = ts.Beta.from_counts([197, 93], [500, 200])
REVENUE = ts.Hurdle.from_moments(1000, [30, 38], [52, 49], 900)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("name", plot.__all__)
def test_each_picture_draws_on_the_given_axes_and_labels_them(name):
    figure, ax = plt.subplots()
    assert GALLERY[name](ax) is ax
    assert ax.get_xlabel()
    assert ax.has_data()
    figure.savefig(io.BytesIO())


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize(
    "contrast", [ts.difference(SYNTHS[1], SYNTHS[0]), ts.lift(REVENUE[1], REVENUE[0], rng=1)], ids=["exact", "sampled"]
)
def test_the_shaded_area_is_the_chance_of_winning(contrast, minimize):
    x, y = plot.contrast(contrast, 0.02, minimize=minimize).collections[0].get_paths()[0].vertices.T
    assert abs(np.trapezoid(y, x)) == pytest.approx(contrast.cdf(0.02) if minimize else contrast.sf(0.02), abs=0.01)


@pytest.mark.parametrize("posterior", [ts.Beta([4, 3e7], [8, 7e7]), REVENUE], ids=["unequal", "sampled"])
def test_densities_have_unit_area(posterior):
    assert_allclose(
        [np.trapezoid(*line.get_data()[::-1]) for line in plot.posteriors(posterior, rng=1).lines], 1, rtol=0, atol=0.03
    )


def test_a_spike_at_a_bound_does_not_flatten_the_other_arms():
    ax = plot.posteriors(ts.Beta.from_counts([0, 5], 100, prior=(0.5, 0.5)))
    assert ax.get_ylim()[1] < 30 * ax.lines[1].get_ydata().max()


def test_the_likelihood_peaks_at_the_observed_rate():
    x, likelihood = plot.updating(ts.Beta(4, 8), ts.Beta(4, 8).update(14, 20)).lines[1].get_data()
    assert x[likelihood.argmax()] == pytest.approx(0.7, abs=0.005)


def test_opacity_follows_weight():
    particles = ts.Particles({"x": [1, 2, 3], "y": [1, 2, 3]}, np.log([1, 0.5, 0.25]))
    assert_allclose(plot.particles(particles, "x", "y").collections[0].get_facecolors()[:, 3], [1, 0.5, 0.25])


def test_names_stay_text_and_missing_estimates_show():
    ax = plot.posteriors(SYNTHS, [r"$\oops$", "_old"])
    ax.figure.savefig(io.BytesIO())
    assert len(ax.get_legend().get_texts()) == 2
    result = ts.analyze(pd.DataFrame({"arm": list("AAB"), "x": [1, 2, 3]}), "arm", ts.Mean("x"), control="A")
    assert [text.get_text() for text in plot.intervals(result).texts] == ["no estimate"]
    assert_allclose(plot.intervals(ts.compare(SYNTHS)).lines[0].get_xdata(), ts.lift(SYNTHS[1], SYNTHS[0]).interval())


def test_forty_intervals_stay_legible_beside_a_huge_bound():
    part, arm = np.indices((40, 2)).reshape(2, -1)
    frame = pd.DataFrame({"part": part, "arm": arm, "n": np.where(part, 10_000, 200), "x": 400 + part * arm})
    frame.loc[:1, "x"] = [0, 8]
    result = ts.analyze(frame, "arm", ts.Conversion("x", trials="n"), control=0, by="part")
    for ax in (plot.intervals(result), plot.intervals(result, ax=plt.subplots()[1])):
        ax.figure.canvas.draw()
        boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
        assert len(boxes) == 40
        assert not any(above.overlaps(below.padded(-1.5)) for above, below in itertools.pairwise(boxes))
        assert 0.25 < ax.get_xlim()[1] < 0.4
        assert [line.get_marker() for line in ax.lines].count(">") == 1


def test_lift_by_day_follows_the_table():
    frame = pd.DataFrame({"day": [1, 1, 2, 2], "arm": list("abab"), "n": 1000, "x": [40, 50, 45, 48]})
    result = ts.analyze(
        frame, "arm", ts.Conversion("x", trials="n"), control="a", time="day", lift_prior=ts.LiftPrior(0.1)
    )
    assert_allclose(plot.lift_by_day(result).lines[0].get_ydata(), result.table["lift"][1::2])
    assert len(plot.posteriors(result.posterior(), rng=1).lines) == 2
