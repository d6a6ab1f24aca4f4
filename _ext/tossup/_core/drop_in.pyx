"""The arithmetic that only the bayesian-testing drop-in needs."""

from tossup._core.family cimport GAMMA
from tossup._core.integrating.integrator cimport Sweep, close_sweep, load_arm, open_sweep
from tossup._core.integrating.race cimport race


def best_reciprocal(const double[:, ::1] rates not None, bint minimize):
    """E[1 / X] for the X that wins among Gamma arms, or None. `rates` has axes ([shape, rate], arm).

    Weighting a Gamma by 1 / x lowers its shape by 1, so an arm's part is its mean reciprocal times the
    chance that it wins with that lower shape.
    """
    cdef Py_ssize_t arms = rates.shape[1], weighted, i
    cdef bint answered = True
    cdef double[2] parameters
    cdef double total = 0
    cdef Sweep sweep
    if rates.shape[0] != 2 or arms == 0:
        raise ValueError("the arrays' shapes do not agree")
    if not open_sweep(&sweep, arms):
        raise MemoryError
    for weighted in range(arms):
        for i in range(arms):
            parameters[0] = rates[0, i] - 1 if i == weighted else rates[0, i]
            parameters[1] = rates[1, i]
            answered = answered and load_arm(&sweep.arms[i], GAMMA, parameters, 1, minimize)
        answered = answered and race(&sweep, NULL, NULL)
        if not answered:
            break
        total += sweep.arms[weighted].win * rates[1, weighted] / (rates[0, weighted] - 1)
    close_sweep(&sweep)
    return total if answered else None
