"""Build the Cython kernels, once for each class of CPU. Metadata is in pyproject.toml."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup

SOURCES = Path("_ext")
UTILITY = "tossup._core._cyutility"  # Cython's memoryview code, compiled once instead of per module
MECHANISMS = {f"tossup._core.{init.parent.name}" for init in SOURCES.glob("tossup/_core/*/__init__.pxd")}

CHECKED = os.environ.get("TOSSUP_CHECKED") == "1"
BUILD = Path("build/checked" if CHECKED else "build/release")

AVX2 = ["-mavx2", "-mfma", "-mbmi2"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512vl", "-mprefer-vector-width=512"]


def builds() -> dict[str, list[str]]:
    """Compiler flags by build name. cpu.pyx tests for the same features at import."""
    if sys.platform == "win32":
        return {"baseline": ["/O2"]}
    # CFLAGS replaces Python's own flags, so -O3 is passed here. Never -ffast-math: it breaks the
    # compensated sums, and changes the arithmetic of the whole process.
    flags = ["-O3", "-fno-math-errno", "-fno-trapping-math", "-fno-wrapv"]
    if "clang" not in os.environ.get("CC", sysconfig.get_config_var("CC")) and sys.platform != "darwin":
        # Otherwise gcc unrolls the loops over 8 or 16 lanes before it has tried to vectorise them, and jams the
        # loops around them so that their sums spill.
        flags += ["--param=max-completely-peel-times=7", "-fno-loop-unroll-and-jam"]
        # It would also clear and copy lanes 16 bytes at a time, and a wider load must then wait for those stores.
        flags.append("-fno-tree-loop-distribute-patterns")
    if not CHECKED and "-g" not in os.environ.get("CFLAGS", "").split():
        flags.append("-g0")
    if not (os.environ.get("ARCHFLAGS") or sysconfig.get_platform()).endswith("x86_64"):
        return {"baseline": flags}
    if "arm64" in os.environ.get("ARCHFLAGS", ""):  # a universal binary
        return {"baseline": flags}
    return {"baseline": flags, "avx2": flags + AVX2, "avx512": flags + AVX512}


def translate() -> list[Extension]:
    """Translate each Cython module to C, once."""
    modules = [
        Extension(".".join(pyx.relative_to(SOURCES).with_suffix("").parts), [str(pyx)])
        for pyx in sorted(SOURCES.rglob("*.pyx"))
    ]
    return cythonize(
        [*modules, Extension(UTILITY, [str(BUILD / "_cyutility.c")])],
        build_dir=str(BUILD),
        include_path=[str(SOURCES), "src"],
        shared_utility_qualified_name=UTILITY,
        compiler_directives={
            "language_level": 3,
            "cdivision": True,
            "wraparound": False,
            "boundscheck": CHECKED,
            "initializedcheck": CHECKED,
            "auto_pickle": False,
            "freethreading_compatible": True,
        },
    )


def compile_as(module: Extension, build: str) -> Extension:
    """Describe one build of a translated module."""
    package, _, stem = module.name.rpartition(".")
    if package in MECHANISMS:
        package += f".{build}"
        Path("src", *package.split(".")).mkdir(exist_ok=True)  # an editable install copies the module here
    # Object files are named after their sources, so each build needs its own copy.
    source = BUILD / build / f"{module.name}.c"
    source.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(module.sources[0], source)
    return Extension(
        f"{package}.{stem}",
        [str(source)],
        include_dirs=[np.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=builds()[build],
    )


BUILD.mkdir(parents=True, exist_ok=True)
setup(
    ext_modules=[
        compile_as(module, build)
        for module in translate()
        for build in builds()
        if build == "baseline" or module.name.rpartition(".")[0] in MECHANISMS  # the rest gain nothing from vectors
    ],
    options={"build": {"build_base": str(BUILD)}, "build_ext": {"parallel": os.cpu_count()}},
)
