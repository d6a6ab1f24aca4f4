"""A mixture of multivariate Student's t distributions, whose scale matrices are diagonal plus low rank.

A draw from a component is centre + D S t, where t is a standard multivariate t and D is the diagonal matrix of
`scales`. The stretch S = I + sum((stretch - 1) axis axis') multiplies lengths along a few orthonormal `axes`, and
leaves all other directions alone. Any power of S is found by raising the `stretches` to that power.

With as many axes as dimensions, that gives any covariance. With few, it costs little more than a diagonal one.
A single component serves as HMC's inverse mass matrix, and several as an independence proposal that crosses modes.
"""

from cython cimport final
from libc.math cimport INFINITY, pow, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

import math

import numpy as np

from tossup._core.models.special cimport log_add_exp, log_one_plus
from tossup._core.sampling.sampler cimport (
    LANES, BetaShapes, fill_normals, fill_uniforms, gammas, prepare_constant, seed_words,
)


@final
cdef class StudentMixture:
    """StudentMixture(shares, centres, scales, axes, stretches, df)

    `axes` has shape (component, axis, dimension), and each component's are orthonormal.
    """

    def __cinit__(self, shares, centres, scales, axes, stretches, double df):
        self.shares, self.centres, self.scales, self.axes, self.stretches = shares, centres, scales, axes, stretches
        self.count, self.dimensions, self.df = self.centres.shape[0], self.centres.shape[1], df
        if not (
            self.count and self.dimensions and 0 < df < INFINITY and shares.shape == (self.count,)
            and scales.shape == centres.shape and len(stretches) == self.count
            and axes.shape == (*stretches.shape, self.dimensions)
        ):
            raise ValueError("the arrays' shapes do not agree")
        self.rank, half = self.axes.shape[1], self.dimensions / 2.0
        peak = math.lgamma(df / 2 + half) - math.lgamma(df / 2) - half * math.log(df * math.pi)
        with np.errstate(divide="ignore"):  # a mass matrix has no scale along a discrete coordinate
            self.log_heights = peak + np.log(shares) - np.log(scales).sum(axis=1) - np.log(stretches).sum(axis=1)

    cdef void stretch(self, Py_ssize_t k, double exponent, double* block, Py_ssize_t width) noexcept nogil:
        """Apply a power of component k's stretch, in place."""
        cdef double[LANES] along
        cdef const double* axis
        cdef double* row
        cdef double factor, weight
        cdef Py_ssize_t j, tile, i
        cdef int lane
        for j in range(self.axes.shape[1]):
            axis, factor = &self.axes[k, j, 0], pow(self.stretches[k, j], exponent) - 1
            for tile in range(width // LANES):
                for lane in range(LANES):
                    along[lane] = 0
                for i in range(self.dimensions):
                    for lane in range(LANES):
                        along[lane] += axis[i] * block[i * width + tile * LANES + lane]
                for i in range(self.dimensions):
                    row, weight = block + i * width + tile * LANES, factor * axis[i]
                    for lane in range(LANES):
                        row[lane] += weight * along[lane]

    cdef void evaluate(self, const double* block, Py_ssize_t width, double* scratch, double* out) noexcept nogil:
        """The log density at each point. `scratch` has a row more than a block."""
        cdef double* squares = scratch + self.dimensions * width
        cdef double centre, per_scale, height, per_df = 1 / self.df, slope = (self.df + self.dimensions) / 2
        cdef Py_ssize_t k, i, j
        for j in range(width):
            out[j] = -INFINITY
        for k in range(self.count):
            for i in range(self.dimensions):
                centre, per_scale = self.centres[k, i], 1 / self.scales[k, i]
                for j in range(i * width, (i + 1) * width):
                    scratch[j] = (block[j] - centre) * per_scale
            self.stretch(k, -1, scratch, width)
            for j in range(width):
                squares[j] = 0
            for i in range(self.dimensions):
                for j in range(width):
                    squares[j] += scratch[i * width + j] * scratch[i * width + j]
            height = self.log_heights[k]
            for j in range(width):
                out[j] = log_add_exp(out[j], height - slope * log_one_plus(squares[j] * per_df))

    cdef void draw(self, Stream* stream, Py_ssize_t width, double* scratch, double* block) noexcept nogil:
        """Fill a block with independent points. `scratch` has two rows more than it."""
        cdef double* radii = scratch + self.dimensions * width
        cdef double* picks = radii + width
        cdef double centre, scale, point, low, high = 0
        cdef BetaShapes half_df
        cdef Py_ssize_t k, i, j
        prepare_constant(&half_df, self.df / 2, LANES)
        for j in range(width // LANES):
            gammas(stream, &half_df, radii + j * LANES, LANES)
        fill_uniforms(stream, picks, width)
        for j in range(width):
            radii[j] = sqrt(self.df / 2 / radii[j])
        fill_normals(stream, block, self.dimensions * width)
        for k in range(self.count):  # Each component transforms only the columns that picked it.
            low, high = high, high + self.shares[k] if k + 1 < self.count else 1
            memcpy(scratch, block, self.dimensions * width * sizeof(double))
            self.stretch(k, 1, scratch, width)
            for i in range(self.dimensions):
                centre, scale = self.centres[k, i], self.scales[k, i]
                for j in range(width):
                    point = centre + scale * radii[j] * scratch[i * width + j]
                    block[i * width + j] = point if (low <= picks[j]) & (picks[j] < high) else block[i * width + j]

    def log_density(self, const double[:, ::1] points not None):
        """The log density at each column, of which there must be a multiple of 16."""
        cdef Py_ssize_t width = points.shape[1]
        if points.shape[0] != self.dimensions or width == 0 or width % LANES:
            raise ValueError("the arrays' shapes do not agree")
        cdef double[:, ::1] scratch = np.empty((self.dimensions + 1, width))
        cdef double[::1] out = np.empty(width)
        with nogil:
            self.evaluate(&points[0, 0], width, &scratch[0, 0], &out[0])
        return out.base

    def sample(self, Py_ssize_t size, const uint64_t[::1] key not None):
        """A column for each of `size` points, which must be a multiple of 16."""
        cdef Stream stream
        if size < 1 or size % LANES or key.shape[0] != 4:
            raise ValueError("the size or the key is not valid")
        cdef double[:, ::1] scratch = np.empty((self.dimensions + 2, size)), points = np.empty((self.dimensions, size))
        with nogil:
            seed_words(&stream, &key[0], 0)
            self.draw(&stream, size, &scratch[0, 0], &points[0, 0])
        return points.base
