"""Print what pyproject.toml declares, one item a line, so that CI repeats none of it.

requirements.py floors          every dependency that has a floor, pinned to it
requirements.py build-floors    the same for the build's requirements
requirements.py wheel-tests     the packages that cibuildwheel installs to test a wheel
requirements.py wheel-command   the command with which it tests one
"""

import re
import shlex
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
EXTRAS = PYPROJECT["project"]["optional-dependencies"]
CIBUILDWHEEL = PYPROJECT["tool"]["cibuildwheel"]


def pin_to_floors(requirements):
    """Turn `xopen[zstd]>=2.1` into `xopen==2.1`, and leave out whatever has no floor."""
    matches = (re.match(r"([\w.-]+)[^;]*>=\s*([\w.]+)", requirement) for requirement in requirements)
    return sorted({f"{match[1]}=={match[2]}" for match in matches if match})


match sys.argv[1:]:
    case ["floors"]:
        optional = [requirement for extra in EXTRAS.values() for requirement in extra]
        lines = pin_to_floors(PYPROJECT["project"]["dependencies"] + optional)
    case ["build-floors"]:
        lines = pin_to_floors(PYPROJECT["build-system"]["requires"])
    case ["wheel-tests"]:
        lines = CIBUILDWHEEL["test-requires"]
    case ["wheel-command"]:
        lines = [CIBUILDWHEEL["test-command"].replace("{project}", shlex.quote(str(ROOT)))]
    case _:
        sys.exit(__doc__)
print(*lines, sep="\n")
