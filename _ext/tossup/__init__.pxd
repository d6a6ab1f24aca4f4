# Marks the package, so that qualified cimports resolve.
