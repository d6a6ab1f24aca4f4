"""The kernels as compiled for baseline; the package above puts this folder on its path."""
