"""The kernels as compiled for avx2; the package above puts this folder on its path."""
