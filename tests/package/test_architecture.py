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
    {"tables", "files", "stop"},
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
DOCS = Path(__file__).parents[2] / "docs"
# Such a class hands itself to the modules that do its work. They may name it in annotations, which is no real circle.
OWNERS = {"planning.design.Design"}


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


def annotated_owners(path):
    """The `OWNERS` that this file imports for annotations alone."""
    guarded, unguarded = set(), set()
    tree = ast.parse(path.read_text(encoding="utf-8"))
    for statement in tree.body:
        is_guard = isinstance(statement, ast.If) and ast.unparse(statement.test) == "TYPE_CHECKING"
        for node in ast.walk(statement):
            if isinstance(node, ast.ImportFrom):
                names = {f"{node.module}.{alias.name}".removeprefix("tossup.") for alias in node.names}
                (guarded if is_guard else unguarded).update(names)
    return OWNERS & (guarded - unguarded)


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


@pytest.mark.parametrize("part", PARTS)
def test_imports_point_down(part):
    others = {name.split(".")[0] for name in imports(*sources(part))} - {part}
    assert {other for other in others if DEPTH[other] <= DEPTH[part]} == set()


@pytest.mark.parametrize("part", PACKAGES)
def test_no_modules_import_each_other_in_a_circle(part):
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in sources(part)}
    graph = {}
    for module, path in modules.items():
        names = imports(path) - annotated_owners(path)
        graph[module] = {other for other in modules for name in names if f"{name}.".startswith(f"{other}.")}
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


@pytest.mark.parametrize("part", ["cli", "files", "planning", "plot"])
def test_private_attributes_of_other_objects_stay_in_their_own_module(part):
    for path in sources(part):
        defined, used = {"_make", "_replace", "_asdict", "_fields"}, set()
        for node in nodes(path):
            if isinstance(node, ast.FunctionDef):
                defined.add(node.name)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                defined.add(node.id)
            elif isinstance(node, ast.Attribute) and is_private(node.attr):
                if ast.unparse(node.value) not in ("self", "cls", "super()"):
                    used.add(node.attr)
                elif isinstance(node.ctx, ast.Store):
                    defined.add(node.attr)
        assert used - defined == set(), path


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


def documented_names():
    """The dotted names in the manual, such as `bandit.RedisStore`, grouped by their first part."""
    text = "\n".join(page.read_text(encoding="utf-8") for page in [DOCS.parent / "README.md", *DOCS.glob("*.md")])
    names = set(re.findall(r"(?<![\w./\"-])(?:ts|tossup)\.([A-Za-z_][\w.]*\w)", text))
    names -= {"bandit.delta", "git"}  # These are a stored format's tag, and the end of a URL.
    names |= {"bandit", "planning.classical_sample_size", "plot", "stop", "tables", "Analysis"}
    groups = {}
    for name in sorted(names):
        groups.setdefault(name.partition(".")[0], []).append(name)
    return groups


DOCUMENTED = documented_names()


@pytest.mark.parametrize(
    "first",
    [name if name in ("planning", "Analysis") else pytest.param(name, marks=pytest.mark.slow) for name in DOCUMENTED],
)
def test_a_documented_name_works_on_a_fresh_import(first):
    script = "import tossup; " + "; ".join(f"tossup.{name}" for name in DOCUMENTED[first])
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_part_that_the_manual_names_can_be_loaded_by_name():
    for name in DOCUMENTED.keys() & PARTS:
        assert name in ("comparison", "distributions", "particles") or ts.__getattr__(name).__name__ == f"tossup.{name}"


def test_the_stopping_rules_are_a_module():
    script = "import tossup.stop; from tossup.stop import Rule; assert tossup.stop.Rule is tossup.planning.stop.Rule"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert ts.stop.__all__ == ts.planning.stop.__all__


def test_importing_loads_only_the_comparisons():
    script = "import sys, tossup; print(*{name.split('.')[1] for name in sys.modules if name.startswith('tossup.')})"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert loaded & {"bandit", "cli", "decision", "files", "inference", "planning", "plot", "stop", "tables"} == set()


def test_the_build_can_be_forced_and_is_reported(monkeypatch):
    command = [sys.executable, "-c", "import tossup; tossup.show_config()"]
    monkeypatch.setenv("TOSSUP_ISA", "baseline")
    assert "build: baseline" in subprocess.check_output(command, text=True)
    monkeypatch.setenv("TOSSUP_ISA", "abacus")
    assert "the builds that can run here" in subprocess.run(command, capture_output=True, text=True).stderr
