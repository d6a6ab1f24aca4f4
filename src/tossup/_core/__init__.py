"""The compiled kernels. Importing this package picks the build that suits the CPU.

Every vector module is compiled once per class of CPU, into a folder of that name. The chosen folder
joins this package's path, so modules and their cimports have the same names on every build.
"""

import os

from tossup._core.cpu import supported_builds


def available_builds() -> list[str]:
    """The builds that are installed and that this CPU can run, fastest first."""
    return [
        build
        for build in supported_builds()
        if any(name.startswith("integrator.") for name in os.listdir(os.path.join(__path__[0], build)))
    ]


def _choose() -> str:
    available = available_builds()
    build = os.environ.get("TOSSUP_ISA") or available[0]
    if build not in available:
        raise ImportError(f"TOSSUP_ISA is {build!r}, but the builds that can run here are {available}")
    return build


BUILD = _choose()
__path__.append(os.path.join(__path__[0], BUILD))
