"""The families of distributions. Every kernel, and Python, uses the one enum in family.pxd."""
