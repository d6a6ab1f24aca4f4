import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tossup as ts

# A part imports only from the layers below its own.
LAYERS = [
    {"cli", "plot"},
    {"tables", "files"},
    {"planning", "bandit", "decision", "bayesian_testing"},
    {"comparison", "inference"},
    {"distributions", "particles"},
    {"random"},
    {"_parallel", "_estimate"},
    {"_checks", "_config", "_days", "_display", "_progress"},
    {"_core"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}
ROOT = Path(ts.__file__).parent


PARTS = sorted({path.stem for path in ROOT.iterdir() if path.suffix in ("", ".py") and not path.name.startswith("__")})
PACKAGES = [part for part in PARTS if (ROOT / part).is_dir()]


def sources(part):
    return [*(ROOT / part).rglob("*.py"), *ROOT.glob(f"{part}.py")]


def nodes(*paths):
    return [node for path in paths for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))]


def imports(*paths):
    """The dotted names that these files import from tossup, for types too."""
    imported = set()
    for node in nodes(*paths):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0
            imported |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
    return {name.removeprefix("tossup.") for name in imported if name.startswith("tossup.")}


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


@pytest.mark.parametrize("part", PARTS)
def test_imports_point_down(part):
    others = {name.split(".")[0] for name in imports(*sources(part))} - {part}
    assert {other for other in others if DEPTH[other] <= DEPTH[part]} == set()


@pytest.mark.parametrize("part", PACKAGES)
def test_no_modules_import_each_other_in_a_circle(part):
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in sources(part)}
    graph = {
        module: {other for other in modules for name in imports(path) if f"{name}.".startswith(f"{other}.")}
        for module, path in modules.items()
    }
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(modules)


@pytest.mark.parametrize("part", PARTS)
def test_private_names_stay_in_their_own_part(part):
    own = nodes(*sources(part))
    defined = {"_make", "_replace", "_asdict", "_fields", "_getframe"}  # the standard library's
    for node in own + nodes(*ROOT.glob("_core/serving/*.pyi")) * (part == "bandit"):  # its base classes
        if isinstance(node, ast.FunctionDef):
            defined.add(node.name)
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            on_self = isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("self", "cls")
            defined.add(node.attr if on_self else getattr(node, "id", None))
    used = {node.attr for node in own if isinstance(node, ast.Attribute) and is_private(node.attr)}
    assert used - defined == set()
    foreign = [name.split(".") for name in imports(*sources(part)) if not name.startswith(f"{part}.")]
    assert [name for name in foreign if any(map(is_private, name[1:]))] == []
    assert part == "distributions" or not any("object.__new__" in path.read_text("utf-8") for path in sources(part))


@pytest.mark.parametrize("part", PACKAGES)
def test_a_package_opens_with_a_map_of_its_modules(part):
    overview = ast.get_docstring(nodes(ROOT / part / "__init__.py")[0])
    modules = {path.stem for path in (ROOT / part).glob("[a-z]*.py")}
    assert modules - set(re.findall(r"\w+", overview)) == set()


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
