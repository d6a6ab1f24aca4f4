import ast
import subprocess
import sys
from pathlib import Path

import pytest

import tossup as ts

# A part imports only from the layers below its own.
LAYERS = [
    {"cli", "plot"},
    {"tables", "planning", "bandit", "decision", "bayesian_testing"},
    {"comparison", "inference"},
    {"distributions", "particles"},
    {"random"},
    {"_parallel", "_estimate"},
    {"_checks", "_config", "_display", "_progress"},
    {"_core"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}
ROOT = Path(ts.__file__).parent


@pytest.mark.parametrize(
    "part", sorted({p.stem for p in ROOT.iterdir() if p.suffix in ("", ".py") and not p.name.startswith("__")})
)
def test_imports_point_down(part):
    imported = set()
    for path in [*(ROOT / part).rglob("*.py"), *ROOT.glob(f"{part}.py")]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0
                imported |= {f"{node.module}.{alias.name}" for alias in node.names}
            elif isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
    others = {name.split(".")[1] for name in imported if name.startswith("tossup.")} - {part}
    assert {other for other in others if DEPTH[other] <= DEPTH[part]} == set()


def test_the_request_path_loads_nothing_but_numpy():
    script = """
import sys, numpy
before = set(sys.modules)
import tossup as ts
str(ts.compare(ts.Beta.from_counts([1, 2], [9, 9])))
ts.Bandit.from_json(ts.Bandit(["a"]).to_json()).choose()
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {name for name in loaded if not name.lstrip("_").startswith("cy")} <= {"numpy", "tossup"}  # and Cython's


def test_every_public_name_exists():
    assert all(hasattr(ts, name) for name in ts.__all__)


def test_the_build_can_be_forced_and_is_reported(monkeypatch):
    command = [sys.executable, "-c", "import tossup; tossup.show_config()"]
    monkeypatch.setenv("TOSSUP_ISA", "baseline")
    assert "build: baseline" in subprocess.check_output(command, text=True)
    monkeypatch.setenv("TOSSUP_ISA", "abacus")
    assert "the builds that can run here" in subprocess.run(command, capture_output=True, text=True).stderr
