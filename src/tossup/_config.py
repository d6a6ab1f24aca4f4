"""What is installed, for bug reports and benchmarks."""

import sys

import numpy as np

from tossup import _core

__version__ = "0.3.0"


def show_config() -> None:
    """Print which build of the kernels is running. The environment variable TOSSUP_ISA forces one."""
    import platform

    print(f"tossup {__version__}")
    print(f"build: {_core.BUILD} (this CPU can run {', '.join(_core.available_builds())})")
    print(f"Python {platform.python_version()}, NumPy {np.__version__}, {sys.platform} {platform.machine()}")
