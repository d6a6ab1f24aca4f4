"""The kernels as compiled for avx512; the package above puts this folder on its path."""
