"""Climb from a block of particles to the modes above them, by BFGS (Nocedal and Wright, 2006, chapter 6).

Each particle has its own estimate H of the inverse Hessian, which is a covariance. It tries the step H g along its
gradient g, shortens that if it did not rise, and otherwise corrects H by how the gradient changed. All take their steps
together, so that each evaluation of the target serves the whole block. Arrays have the particles on their last axis.
"""

from cython cimport final
from libc.math cimport INFINITY, fabs

import numpy as np

from tossup._core.models.target cimport LOG_LIKELIHOOD, LOG_PRIOR, POSITION, POWER, Target
from tossup._core.sampling.sampler cimport LANES
from tossup._core.vecmath cimport larger, smaller
from tossup._core.workspace cimport aligned, allocate

cdef double FLAT = 0.1  # a particle has arrived once its next step promises less rise than this, in log density
cdef double SHORTEST = 1e-12  # and is stuck once it has shortened a step to this share
cdef double LEAST_CUT = 0.1, MOST_CUT = 0.5  # the shares of a failed step that the next may have
cdef double WIDENING = 4  # of H, after a step along which the density is not concave


@final
cdef class Climbers:
    cdef Target target
    cdef Py_ssize_t dimensions, width
    cdef object memory
    cdef double* work
    cdef const double[::1] scales
    cdef double[:, ::1] position, gradient, step, fall, predicted
    cdef double[:, :, ::1] covariance
    cdef double[::1] height, length, promise, curvature, bend, has_risen

    def __cinit__(self, Target target, double[:, ::1] position, const double[::1] scales):
        cdef Py_ssize_t d = target.dimensions, width = position.shape[1], j
        self.target, self.dimensions, self.width, self.position, self.scales = target, d, width, position, scales
        self.memory = allocate(target.rows * width)
        self.work = aligned(self.memory)
        self.gradient, self.step, self.fall, self.predicted = np.zeros((4, d, width))
        self.covariance = np.diag(np.square(scales))[:, :, np.newaxis].repeat(width, axis=2)
        self.promise, self.curvature, self.bend, self.has_risen = np.zeros((4, width))
        self.length = np.ones(width)
        self.height = np.full(width, -INFINITY)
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

    cdef void dot(self, const double[:, ::1] first, const double[:, ::1] second, double[::1] out) noexcept nogil:
        cdef Py_ssize_t i, j
        out[:] = 0
        for i in range(self.dimensions):
            for j in range(self.width):
                out[j] += first[i, j] * second[i, j]

    cdef bint propose(self) noexcept nogil:
        """No step goes further than a coordinate's scale. False if no particle has one left to take."""
        cdef Py_ssize_t i, j, moving = 0
        cdef double reach
        self.times_covariance(self.gradient, self.step)
        self.dot(self.gradient, self.step, self.promise)
        for j in range(self.width):
            reach = 1
            for i in range(self.dimensions):
                reach = larger(fabs(self.step[i, j]) / self.scales[i], reach)
            self.bend[j] = 0 if self.promise[j] < FLAT or self.length[j] < SHORTEST else self.length[j] / reach
            moving += self.bend[j] > 0 and self.height[j] > -INFINITY
        for i in range(self.dimensions):
            for j in range(self.width):
                self.step[i, j] *= self.bend[j]
        return moving > 0

    cdef int try_step(self) except -1 nogil:
        """Move those that rise. The others shorten their steps to the top of a parabola."""
        cdef Py_ssize_t width = self.width, i, j
        cdef double* trial = self.work + POSITION * width
        cdef const double* slope = trial + self.dimensions * width
        cdef double height, cut
        for i in range(self.dimensions):
            for j in range(width):
                trial[i * width + j] = self.position[i, j] + self.step[i, j]
        self.target.evaluate(self.work, width, True, True)
        self.dot(self.gradient, self.step, self.curvature)  # for now, the rise that the slope alone would give
        self.bend[:] = 0
        for i in range(self.dimensions):
            for j in range(width):
                self.bend[j] += slope[i * width + j]
        for j in range(width):
            height = self.work[LOG_PRIOR * width + j] + self.work[LOG_LIKELIHOOD * width + j]
            self.has_risen[j] = height > self.height[j] and fabs(height + self.bend[j]) < INFINITY
            cut = self.curvature[j] / (2 * (self.curvature[j] - (height - self.height[j])))
            self.length[j] = 1 if self.has_risen[j] else self.length[j] * smaller(larger(cut, LEAST_CUT), MOST_CUT)
            self.height[j] = height if self.has_risen[j] else self.height[j]
        for i in range(self.dimensions):
            for j in range(width):
                self.fall[i, j] = self.gradient[i, j] - slope[i * width + j] if self.has_risen[j] else 0
                self.position[i, j] = trial[i * width + j] if self.has_risen[j] else self.position[i, j]
                self.gradient[i, j] = slope[i * width + j] if self.has_risen[j] else self.gradient[i, j]
        return 0

    cdef void learn(self) noexcept nogil:
        """The BFGS update. H starts as wide as the prior, so a direction that is not yet explored cannot seem flat."""
        cdef Py_ssize_t i, k, j
        self.times_covariance(self.fall, self.predicted)
        self.dot(self.step, self.fall, self.curvature)
        self.dot(self.predicted, self.fall, self.bend)
        for j in range(self.width):  # these three then hold the update's coefficients
            self.promise[j] = WIDENING if self.has_risen[j] and self.curvature[j] <= 0 else 1
            self.curvature[j] = 1 / self.curvature[j] if self.curvature[j] > 0 else 0
            self.bend[j] = self.curvature[j] * (1 + self.bend[j] * self.curvature[j])
        for i in range(self.dimensions):
            for k in range(self.dimensions):
                for j in range(self.width):
                    self.covariance[i, k, j] = self.bend[j] * self.step[i, j] * self.step[k, j] + self.promise[j] * (
                        self.covariance[i, k, j] - self.curvature[j] * (
                            self.step[i, j] * self.predicted[k, j] + self.predicted[i, j] * self.step[k, j]))


def climb(Target target not None, double[:, ::1] position not None, const double[::1] scales not None, int most_steps):
    """Move each column of `position` uphill, in place. A coordinate whose scale is 0 stays where it is.

    Returns each one's log density, and its covariance, with axes (coordinate, coordinate, particle).
    """
    cdef Py_ssize_t width = position.shape[1]
    if (
        position.shape[0] != target.dimensions or scales.shape[0] != target.dimensions or width == 0 or width % LANES
        or target.width not in (0, width)
    ):
        raise ValueError("the arrays' shapes do not agree")
    cdef Climbers climbers = Climbers(target, position, scales)
    with nogil:
        climbers.try_step()
        while climbers.propose() and most_steps > 0:
            climbers.try_step()
            climbers.learn()
            most_steps -= 1
    return np.asarray(climbers.height), np.asarray(climbers.covariance)
