"""Build the Cython kernels. The package's metadata is in pyproject.toml.

Each ``.pyx`` file under ``_ext`` is translated to C once. The kernels, which are the modules in the folders of
``_ext/tossup/_core``, are then compiled once for each instruction set: ``tossup._core.sampling.generator`` becomes
``tossup._core.sampling.baseline.generator``, ``tossup._core.sampling.avx2.generator``, and so on. At import,
``tossup._core`` picks the best build that the CPU can run.

``TOSSUP_CHECKED=1`` builds with bounds checks, and ``CFLAGS=-g`` keeps the debugging symbols.
"""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup

CHECKED = os.environ.get("TOSSUP_CHECKED") == "1"
SOURCE_DIR = Path("_ext")
BUILD_DIR = Path("build/checked" if CHECKED else "build/release")

KERNEL_PACKAGES = {f"tossup._core.{init.parent.name}" for init in SOURCE_DIR.glob("tossup/_core/*/__init__.pxd")}
SHARED_UTILITY = "tossup._core._cyutility"  # Cython's memoryview code, compiled once instead of in every module

# gcc and clang both take these. Setting CFLAGS drops Python's own flags, so -O3 is repeated here. Never add
# -ffast-math: it breaks the compensated sums, and changes the arithmetic of the whole process.
OPTIMISATION_FLAGS = ["-O3", "-fno-math-errno", "-fno-trapping-math", "-fno-wrapv"]

# These turn off passes of gcc that slow the kernels down. Each is used only if the compiler accepts it.
TUNING_FLAGS = [
    "--param=max-completely-peel-times=7",  # it unrolls loops of 8 or 16 steps before trying to vectorise them
    "-fno-loop-unroll-and-jam",  # it merges the loops around those, until their sums no longer fit in registers
    "-fno-tree-loop-distribute-patterns",  # it clears and copies 16 bytes at a time, which stalls a wider load
]

# tossup._core.cpu tests for the same features at import.
AVX2_FLAGS = ["-mavx2", "-mfma", "-mbmi2"]
AVX512_FLAGS = [*AVX2_FLAGS, "-mavx512f", "-mavx512dq", "-mavx512vl", "-mprefer-vector-width=512"]


def compiler_accepts(flag: str) -> bool:
    """Whether the C compiler builds an empty program with this flag. Its name says little, since `cc` may be any."""
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "empty.c")
        source.write_text("int main(void) { return 0; }\n")
        # clang only warns about some of the flags that it ignores.
        command = [*compiler, "-Werror", flag, "-c", str(source), "-o", str(source.with_suffix(".o"))]
        try:
            return subprocess.run(command, capture_output=True).returncode == 0
        except OSError:  # there is no compiler, and making an sdist needs none
            return False


def targets_only_x86_64() -> bool:
    """Whether the build is for x86-64 alone. On macOS, ARCHFLAGS may ask for another CPU, or for two."""
    target = os.environ.get("ARCHFLAGS") or sysconfig.get_platform()
    return "x86_64" in target and "arm64" not in target


def flags_by_build() -> dict[str, list[str]]:
    """The builds to make on this platform, each with its compiler flags."""
    if sys.platform == "win32":
        return {"baseline": ["/O2"]}
    flags = OPTIMISATION_FLAGS + [flag for flag in TUNING_FLAGS if compiler_accepts(flag)]
    wants_symbols = CHECKED or "-g" in os.environ.get("CFLAGS", "").split()
    if not wants_symbols:
        flags.append("-g0")
    if not targets_only_x86_64():
        return {"baseline": flags}
    return {"baseline": flags, "avx2": flags + AVX2_FLAGS, "avx512": flags + AVX512_FLAGS}


def translate_to_c() -> list[Extension]:
    """Run Cython on every module. Each result has the module's name, and its C file as its one source."""
    BUILD_DIR.mkdir(parents=True, exist_ok=True)
    modules = []
    for pyx in sorted(SOURCE_DIR.rglob("*.pyx")):
        name = ".".join(pyx.relative_to(SOURCE_DIR).with_suffix("").parts)
        modules.append(Extension(name, [str(pyx)]))
    modules.append(Extension(SHARED_UTILITY, [str(BUILD_DIR / "_cyutility.c")]))
    return cythonize(
        modules,
        build_dir=str(BUILD_DIR),
        include_path=[str(SOURCE_DIR), "src"],
        shared_utility_qualified_name=SHARED_UTILITY,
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


def extension(name: str, module: Extension, build: str, flags: list[str]) -> Extension:
    """One build of a translated module, to be installed under `name`."""
    # Object files are named after their sources, so each build needs its own copy of the C file.
    source = BUILD_DIR / build / f"{module.name}.c"
    source.parent.mkdir(exist_ok=True)
    shutil.copy2(module.sources[0], source)
    return Extension(
        name,
        [str(source)],
        include_dirs=[np.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=flags,
    )


def all_extensions() -> list[Extension]:
    """Every build of each kernel, and one build of each other module, which gains nothing from wider vectors."""
    builds = flags_by_build()
    extensions = []
    for module in translate_to_c():
        package, _, stem = module.name.rpartition(".")
        if package in KERNEL_PACKAGES:
            for build, flags in builds.items():
                Path("src", *package.split("."), build).mkdir(exist_ok=True)  # an editable install copies it here
                extensions.append(extension(f"{package}.{build}.{stem}", module, build, flags))
        else:
            extensions.append(extension(module.name, module, "baseline", builds["baseline"]))
    return extensions


setup(
    ext_modules=all_extensions(),
    options={"build": {"build_base": str(BUILD_DIR)}, "build_ext": {"parallel": os.cpu_count()}},
)
