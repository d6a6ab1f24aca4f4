# The Gauss-Radau rule on (0, 1], and the matrix that integrates from 0 to each of its nodes.
#
# Together they are the Radau IIA collocation method, of order 31. Its last node is the end of the
# panel, so the values that the next panel starts from come free.

from libc.math cimport M_PI, cos


cdef enum:
    NODES = 16


cdef struct Rule:
    double partial[NODES][NODES]  # partial[j][n] weighs node j in the integral from 0 to node n
    double nodes[NODES]
    double weights[NODES]


cdef inline void legendre(double x, double* values) noexcept nogil:
    """Write the Legendre polynomials of degree 0 to NODES at x."""
    cdef int k
    values[0], values[1] = 1, x
    for k in range(1, NODES):
        values[k + 1] = ((2 * k + 1) * x * values[k] - k * values[k - 1]) / (k + 1)


cdef inline void build_rule(Rule* rule) noexcept nogil:
    """Find the nodes and weights, and integrate each node's Lagrange polynomial through its Legendre series."""
    cdef double[NODES][NODES + 1] p
    cdef double x, total
    cdef int j, k, n
    for n in range(NODES):
        x = cos(2 * M_PI * (NODES - 1 - n) / (2 * NODES - 1))
        legendre(x, p[n])
        for _ in range(8):  # Newton's method on P[16] - P[15]
            x -= (1 + x) * (p[n][NODES] - p[n][NODES - 1]) / (NODES * (p[n][NODES] + p[n][NODES - 1]))
            legendre(x, p[n])
        rule.nodes[n] = (1 + x) / 2
        rule.weights[n] = rule.nodes[n] / (NODES * p[n][NODES - 1]) ** 2
    for j in range(NODES):
        for n in range(NODES):
            total = rule.nodes[n]
            for k in range(1, NODES):
                total += p[j][k] * (p[n][k + 1] - p[n][k - 1]) / 2
            rule.partial[j][n] = rule.weights[j] * total
