"""The two kinds of target: a compiled model, and a Python function."""

from cython cimport final
from libc.string cimport memcpy

import numpy as np

from tossup._core.models.tape cimport Tape


cdef class Target:
    cdef void prepare(self, double* work) noexcept nogil:
        """Set up a new workspace."""

    cdef int evaluate(self, double* work, Py_ssize_t width, bint density, bint gradient) except -1 nogil:
        """From the power and the position, write the two log densities, the gradient, or both."""
        raise NotImplementedError


@final
cdef class Compiled(Target):
    """Compiled(dimensions, density, gradient), for two tapes that share only the rows of `Row`."""

    cdef Tape density, gradient

    def __cinit__(self, Py_ssize_t dimensions, Tape density not None, Tape gradient not None):
        if dimensions < 1 or density.width != gradient.width or density.is_random or gradient.is_random:
            raise ValueError("the tapes do not make a target")
        self.dimensions, self.density, self.gradient, self.width = dimensions, density, gradient, density.width
        self.rows = max(POSITION + 2 * dimensions, density.rows, gradient.rows)

    cdef void prepare(self, double* work) noexcept nogil:
        self.density.play(0, self.density.constants, work, NULL)
        self.gradient.play(0, self.gradient.constants, work, NULL)

    cdef int evaluate(self, double* work, Py_ssize_t width, bint density, bint gradient) except -1 nogil:
        if density:
            self.density.play(self.density.constants, self.density.length, work, NULL)
        if gradient:
            self.gradient.play(self.gradient.constants, self.gradient.length, work, NULL)
        return 0


@final
cdef class Interpreted(Target):
    """Interpreted(dimensions, function), where ``function(workspace, gradient)`` writes into the array it is lent."""

    cdef object function

    def __cinit__(self, Py_ssize_t dimensions, function):
        if dimensions < 1:
            raise ValueError("a target needs a dimension")
        self.dimensions, self.function, self.rows = dimensions, function, POSITION + 2 * dimensions

    cdef int evaluate(self, double* work, Py_ssize_t width, bint density, bint gradient) except -1 nogil:
        with gil:
            self.lend(work, width, gradient)
        return 0

    cdef int lend(self, double* work, Py_ssize_t width, bint gradient) except -1:
        """A traceback can outlive the workspace, so Python is given a copy."""
        copy = np.empty((self.rows, width))
        cdef double[:, ::1] lent = copy
        memcpy(&lent[0, 0], work, self.rows * width * sizeof(double))
        self.function(copy, gradient)
        memcpy(work, &lent[0, 0], self.rows * width * sizeof(double))
        return 0
