"""The compiled kernels. Importing this package picks the build that suits the CPU.

integrating  P(best), losses and contrasts of independent arms, by quadrature
sampling     random draws, and sums over draws and weights
models       log densities, sufficient statistics and conjugate updates
serving      Thompson choices, for a live bandit and in simulated experiments

Each of those is compiled once per class of CPU, into a folder of that name. The chosen folder joins its
package's path, so modules and their cimports have the same names on every build. The sources are in _ext/.
"""

import os
from collections.abc import MutableSequence

from tossup._core.cpu import supported_builds


def available_builds() -> list[str]:
    """The builds that are installed and that this CPU can run, fastest first."""
    folders = {build: os.path.join(__path__[0], "integrating", build) for build in supported_builds()}
    return [build for build, folder in folders.items() if os.path.isdir(folder) and os.listdir(folder)]


def _choose() -> str:
    available = available_builds()
    build = os.environ.get("TOSSUP_ISA") or available[0]
    if build not in available:
        raise ImportError(f"TOSSUP_ISA is {build!r}, but the builds that can run here are {available}")
    return build


BUILD = _choose()


def use_build(path: MutableSequence[str]) -> None:
    """Add the chosen build's folder to a package's `__path__`."""
    path.append(os.path.join(path[0], BUILD))
