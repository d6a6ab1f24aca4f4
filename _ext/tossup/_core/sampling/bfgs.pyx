"""Maximise a log density from many starting points at once, by BFGS (Nocedal and Wright, 2006, chapter 6).

Each particle keeps its own estimate H of the inverse of minus the Hessian, which is a covariance. With g for its
gradient, it tries the step s = H g. If the density does not rise, it backtracks to a shorter step. Otherwise it moves,
and corrects H with y, the old gradient less the new:

    H <- H - rho (s (H y)' + (H y) s') + rho (1 + rho y' H y) s s',    where rho = 1 / (s' y).

All particles step together, so one evaluation of the target serves them all. Arrays have them on their last axis.
"""

from cython cimport final
from libc.math cimport INFINITY, fabs

import numpy as np

from tossup._core.models.target cimport LOG_LIKELIHOOD, LOG_PRIOR, POSITION, POWER, Target
from tossup._core.sampling.sampler cimport LANES
from tossup._core.vecmath cimport larger, smaller
from tossup._core.workspace cimport aligned, allocate

# A particle has converged once g' H g is below this. Its mode only starts a chain, so a rough answer is enough.
cdef double TOLERANCE = 0.1
# A particle gives up once backtracking has shortened its step to this share.
cdef double MIN_STEP_LENGTH = 1e-12
# The next try is between these shares of a failed step, which are the usual safeguards of a line search.
cdef double MIN_BACKTRACK = 0.1, MAX_BACKTRACK = 0.5
# Where the density is not concave along a step, the update does not apply, and H is multiplied by this instead.
cdef double WIDENING = 4


@final
cdef class Optimiser:
    cdef Target target
    cdef Py_ssize_t dimensions, width
    cdef object memory
    cdef double* work
    cdef const double[::1] scales
    cdef double[:, ::1] position, gradient
    cdef double[:, ::1] step, gradient_change, predicted  # s, y and H y
    cdef double[:, :, ::1] covariance  # H
    cdef double[::1] log_density, step_length, has_risen
    cdef double[:, ::1] scratch  # three numbers for each particle, which each method names for itself

    def __cinit__(self, Target target, double[:, ::1] position, const double[::1] scales):
        cdef Py_ssize_t d = target.dimensions, width = position.shape[1], j
        self.target, self.dimensions, self.width, self.position, self.scales = target, d, width, position, scales
        self.memory = allocate(target.rows * width)
        self.work = aligned(self.memory)
        self.gradient, self.step, self.gradient_change, self.predicted = np.zeros((4, d, width))
        self.covariance = np.diag(np.square(scales))[:, :, np.newaxis].repeat(width, axis=2)
        self.scratch = np.zeros((3, width))
        self.has_risen = np.zeros(width)
        self.step_length = np.ones(width)
        self.log_density = np.full(width, -INFINITY)
        for j in range(width):
            self.work[POWER * width + j] = 1
        target.prepare(self.work)

    cdef void times_covariance(self, const double[:, ::1] vector, double[:, ::1] out) noexcept nogil:
        cdef Py_ssize_t i, k, j
        out[:, :] = 0
        for i in range(self.dimensions):
            for k in range(self.dimensions):
                for j in range(self.width):
                    out[i, j] += self.covariance[i, k, j] * vector[k, j]

    cdef void dot(self, const double[:, ::1] first, const double[:, ::1] second, double* out) noexcept nogil:
        cdef Py_ssize_t i, j
        for j in range(self.width):
            out[j] = 0
        for i in range(self.dimensions):
            for j in range(self.width):
                out[j] += first[i, j] * second[i, j]

    cdef bint propose(self) noexcept nogil:
        """Set each particle's next step, which no coordinate's scale may exceed. Return whether any has one to take."""
        cdef double* expected_rise = &self.scratch[0, 0]
        cdef double* multiplier = &self.scratch[1, 0]
        cdef Py_ssize_t i, j, moving = 0
        cdef double excess
        self.times_covariance(self.gradient, self.step)
        self.dot(self.gradient, self.step, expected_rise)
        for j in range(self.width):
            excess = 1
            for i in range(self.dimensions):
                excess = larger(fabs(self.step[i, j]) / self.scales[i], excess)
            if expected_rise[j] < TOLERANCE or self.step_length[j] < MIN_STEP_LENGTH:
                multiplier[j] = 0
            else:
                multiplier[j] = self.step_length[j] / excess
            moving += multiplier[j] > 0 and self.log_density[j] > -INFINITY
        for i in range(self.dimensions):
            for j in range(self.width):
                self.step[i, j] *= multiplier[j]
        return moving > 0

    cdef int try_step(self) except -1 nogil:
        """Move the particles whose density rises. The others backtrack to the top of a fitted parabola."""
        cdef Py_ssize_t width = self.width, i, j
        cdef double* linear_rise = &self.scratch[0, 0]  # the rise that the gradient alone predicts
        cdef double* slope_total = &self.scratch[1, 0]  # finite only if the whole new gradient is
        cdef double* trial = self.work + POSITION * width
        cdef const double* slope = trial + self.dimensions * width
        cdef double log_density, backtrack
        for i in range(self.dimensions):
            for j in range(width):
                trial[i * width + j] = self.position[i, j] + self.step[i, j]
        self.target.evaluate(self.work, width, True, True)
        self.dot(self.gradient, self.step, linear_rise)
        for j in range(width):
            slope_total[j] = 0
        for i in range(self.dimensions):
            for j in range(width):
                slope_total[j] += slope[i * width + j]
        for j in range(width):
            log_density = self.work[LOG_PRIOR * width + j] + self.work[LOG_LIKELIHOOD * width + j]
            self.has_risen[j] = log_density > self.log_density[j] and fabs(log_density + slope_total[j]) < INFINITY
            if self.has_risen[j]:
                self.step_length[j] = 1
                self.log_density[j] = log_density
            else:
                backtrack = linear_rise[j] / (2 * (linear_rise[j] - (log_density - self.log_density[j])))
                self.step_length[j] *= smaller(larger(backtrack, MIN_BACKTRACK), MAX_BACKTRACK)
        for i in range(self.dimensions):
            for j in range(width):
                self.gradient_change[i, j] = self.gradient[i, j] - slope[i * width + j] if self.has_risen[j] else 0
                self.position[i, j] = trial[i * width + j] if self.has_risen[j] else self.position[i, j]
                self.gradient[i, j] = slope[i * width + j] if self.has_risen[j] else self.gradient[i, j]
        return 0

    cdef void update_covariance(self) noexcept nogil:
        """The BFGS update. H starts as wide as the prior, so a direction that is not yet explored cannot seem flat."""
        cdef Py_ssize_t i, k, j
        cdef double* widening = &self.scratch[0, 0]
        cdef double* rho = &self.scratch[1, 0]
        cdef double* step_weight = &self.scratch[2, 0]  # the coefficient of s s'
        self.times_covariance(self.gradient_change, self.predicted)
        self.dot(self.step, self.gradient_change, rho)  # s' y, which is inverted below
        self.dot(self.predicted, self.gradient_change, step_weight)  # y' H y, which is completed below
        for j in range(self.width):
            widening[j] = WIDENING if self.has_risen[j] and rho[j] <= 0 else 1
            rho[j] = 1 / rho[j] if rho[j] > 0 else 0
            step_weight[j] = rho[j] * (1 + step_weight[j] * rho[j])
        for i in range(self.dimensions):
            for k in range(self.dimensions):
                for j in range(self.width):
                    self.covariance[i, k, j] = step_weight[j] * self.step[i, j] * self.step[k, j] + widening[j] * (
                        self.covariance[i, k, j] - rho[j] * (
                            self.step[i, j] * self.predicted[k, j] + self.predicted[i, j] * self.step[k, j]))


def maximise(
    Target target not None, double[:, ::1] position not None, const double[::1] scales not None, int max_steps
):
    """Move each column of `position` uphill, in place. A coordinate whose scale is 0 stays where it is.

    Returns each one's log density, and its covariance, with axes (coordinate, coordinate, particle).
    """
    cdef Py_ssize_t width = position.shape[1]
    if (
        position.shape[0] != target.dimensions or scales.shape[0] != target.dimensions or width == 0 or width % LANES
        or target.width not in (0, width)
    ):
        raise ValueError("the arrays' shapes do not agree")
    cdef Optimiser optimiser = Optimiser(target, position, scales)
    with nogil:
        optimiser.try_step()
        while optimiser.propose() and max_steps > 0:
            optimiser.try_step()
            optimiser.update_covariance()
            max_steps -= 1
    return np.asarray(optimiser.log_density), np.asarray(optimiser.covariance)
