"""A target is the density that a sampler draws from. It comes from a compiled model's tapes, or from Python."""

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
cdef class TapeTarget(Target):
    """TapeTarget(dimensions, density, gradient), for two tapes that share only the rows of `Row`."""

    cdef Tape density, gradient

    def __cinit__(self, Py_ssize_t dimensions, Tape density not None, Tape gradient not None):
        if dimensions < 1 or density.width != gradient.width or density.is_random or gradient.is_random:
            raise ValueError("the tapes do not make a target")
        self.dimensions, self.density, self.gradient, self.width = dimensions, density, gradient, density.width
        self.rows = max(POSITION + 2 * dimensions, density.rows, gradient.rows)

    cdef void prepare(self, double* work) noexcept nogil:
        self.density.run_instructions(0, self.density.constants, work, NULL)
        self.gradient.run_instructions(0, self.gradient.constants, work, NULL)

    cdef int evaluate(self, double* work, Py_ssize_t width, bint density, bint gradient) except -1 nogil:
        if density:
            self.density.run_instructions(self.density.constants, self.density.length, work, NULL)
        if gradient:
            self.gradient.run_instructions(self.gradient.constants, self.gradient.length, work, NULL)
        return 0


@final
cdef class PythonTarget(Target):
    """PythonTarget(dimensions, function), where ``function(workspace, gradient)`` fills in the workspace."""

    cdef object function

    def __cinit__(self, Py_ssize_t dimensions, function):
        if dimensions < 1:
            raise ValueError("a target needs a dimension")
        self.dimensions, self.function, self.rows = dimensions, function, POSITION + 2 * dimensions

    cdef int evaluate(self, double* work, Py_ssize_t width, bint density, bint gradient) except -1 nogil:
        with gil:
            self.call_function(work, width, gradient)
        return 0

    cdef int call_function(self, double* work, Py_ssize_t width, bint gradient) except -1:
        """A traceback can outlive the workspace, so Python is given a copy."""
        copy = np.empty((self.rows, width))
        cdef double[:, ::1] copy_view = copy
        memcpy(&copy_view[0, 0], work, self.rows * width * sizeof(double))
        self.function(copy, gradient)
        memcpy(work, &copy_view[0, 0], self.rows * width * sizeof(double))
        return 0
