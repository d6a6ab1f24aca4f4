"""The examples in the README, the docs and the docstrings run, and give what they show."""

import doctest
import importlib
import pkgutil
import re
import shlex
from pathlib import Path

import matplotlib
import numpy as np
import pytest

import tossup as ts
from tossup.cli import main

matplotlib.use("agg")

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = [found.name for found in pkgutil.walk_packages(ts.__path__, "tossup.") if "._core" not in found.name]
FLAGS = doctest.NORMALIZE_WHITESPACE


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, capsys, request, monkeypatch, tmp_path):
    if any("TOSSUP_DATA" in block for block in blocks(page, "python")):
        monkeypatch.setenv("TOSSUP_DATA", str(request.getfixturevalue("data").resolve()))
    monkeypatch.chdir(tmp_path)
    text = "\n".join(block.replace("\n\n", "\n<BLANKLINE>\n") for block in blocks(page, "python"))
    examples = doctest.DocTestParser().get_doctest(text, {"ts": ts, "np": np}, page.name, str(page), 0)
    assert not doctest.DocTestRunner(optionflags=FLAGS).run(examples).failed
    for block in blocks(page, "console"):
        command, _, shown = block.partition("\n")
        assert main(shlex.split(command.removeprefix("$ tossup"))) == 0
        assert capsys.readouterr().out == shown
    for link in re.findall(r"\]\(([^)#]*[./][^)#]*|examples)", page.read_text(encoding="utf-8")):
        assert (page.parent / link).exists()


def test_the_readmes_first_command(capsys):
    assert main(shlex.split(blocks(PAGES[0], "sh")[0].partition("&& tossup")[2])) == 0
    assert capsys.readouterr().out == blocks(PAGES[0], "text")[0]


def test_the_documented_bandit_state_opens():
    assert ts.Bandit.from_json(blocks(ROOT / "docs/protocol.md", "json")[0]).posterior == ts.Beta([5], [87])


def test_docstrings():
    results = [doctest.testmod(importlib.import_module(name), extraglobs={"ts": ts, "np": np}) for name in MODULES]
    assert sum(result.attempted for result in results) > 40
    assert not any(result.failed for result in results)


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in ts.__all__ if f"`{name}" not in reference] == ["__version__"]
