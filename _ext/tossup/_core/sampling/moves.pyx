"""Markov kernels that leave prior * likelihood ** power unchanged, for a block of particles in step.

An iteration makes up to three kinds of step, each accepted by Metropolis' rule:

    independence  to a draw from a fitted mixture, which can cross between modes
    random walk   of one discrete coordinate at a time
    HMC           of all continuous coordinates together, by Hamiltonian Monte Carlo (Neal, 2011)

HMC gives each particle a random momentum, and follows the motion of a body whose potential energy is minus the log
density. The leapfrog integrator alternates a "kick", which adds the gradient to the momentum, with a "drift", which
adds the velocity to the position. Exact motion would conserve energy, so the error in energy decides acceptance.

Each block has its own random stream, so results do not depend on how blocks are shared among threads.
"""

from cython cimport final
from libc.math cimport INFINITY, fabs, floor, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from tossup._core.models.target cimport LOG_LIKELIHOOD, LOG_PRIOR, POSITION, POWER, Target
from tossup._core.sampling.student_mixture cimport StudentMixture
from tossup._core.sampling.sampler cimport LANES, Stream, fill_normals, fill_uniforms, seed_words
from tossup._core.vecmath cimport larger, smaller, vexp, vlog
from tossup._core.workspace cimport aligned, allocate

# A trajectory whose error in energy is larger than this has diverged. Stan uses the same threshold.
cdef double MAX_ENERGY_ERROR = 1000
# A larger gradient is taken as 0, to avoid overflow. HMC stays exact with any fixed function in place of the gradient.
cdef double MAX_GRADIENT = 1e150
# A random walk's scale is at least this, so that it usually reaches another whole number.
cdef double MIN_WALK_SCALE = 0.8


cpdef enum Statistic:  # the rows of the totals that each particle keeps
    INDEPENDENCE_ACCEPTED  # the sum of the independence steps' probabilities of acceptance
    HMC_ACCEPTED  # the sum of the HMC steps' probabilities of acceptance
    OUT_OF_SUPPORT  # HMC steps that ended where the density is as good as 0, with no error in integration to blame
    DIVERGENCES
    STATISTICS  # the number of rows


cdef enum:  # the columns of `walks`, which has a row for each discrete coordinate
    WALK_COORDINATE, WALK_SCALE, WALK_START, WALK_LENGTH, WALK_COLUMNS


cdef struct Settings:
    double power
    double step_size  # the longest. Each trajectory shortens it by U ** jitter, which also varies its length
    double jitter
    Py_ssize_t leapfrog_steps  # in a trajectory
    Py_ssize_t iterations  # between kept draws
    Py_ssize_t hmc_period  # iterations from one HMC step to the next


cdef enum:
    VECTORS = 9  # rows of one number a particle: two that follow `scratch`, and seven from `log_prior` to `energy`


@final
cdef class Block:
    """Some particles, the target's workspace, which holds their proposals, and scratch space."""

    cdef Target target
    cdef Settings settings
    cdef Stream stream
    cdef object memory
    cdef Py_ssize_t width, size  # the particles, and those times the dimensions
    cdef double *work
    cdef double *proposal
    cdef double *proposed_gradient
    cdef double *position
    cdef double *gradient
    cdef double *momentum
    cdef double *scratch
    cdef double *log_prior
    cdef double *log_likelihood
    cdef double *log_ratio  # what Metropolis' rule adds to the rise in log density
    cdef double *acceptance
    cdef double *accepted
    cdef double *step_sizes
    cdef double *energy
    cdef double *totals
    cdef bint has_gradient

    def __cinit__(self, Target target, Settings settings, Py_ssize_t width):
        cdef Py_ssize_t size = target.dimensions * width, j
        cdef double[::1] memory = allocate((target.rows + VECTORS + STATISTICS) * width + 4 * size)
        self.target, self.settings, self.width, self.size, self.memory = target, settings, width, size, memory
        self.work = aligned(memory)
        self.proposal = self.work + POSITION * width
        self.proposed_gradient, self.position = self.proposal + size, self.work + target.rows * width
        self.gradient, self.momentum = self.position + size, self.position + 2 * size
        self.scratch = self.position + 3 * size  # with two rows to spare
        self.log_prior = self.scratch + size + 2 * width
        self.log_likelihood, self.log_ratio = self.log_prior + width, self.log_prior + 2 * width
        self.acceptance, self.accepted = self.log_prior + 3 * width, self.log_prior + 4 * width
        self.step_sizes, self.energy = self.log_prior + 5 * width, self.log_prior + 6 * width
        self.totals = self.log_prior + 7 * width
        for j in range(width):
            self.work[POWER * width + j] = settings.power
        target.prepare(self.work)

    cdef int evaluate_here(self, bint density, bint gradient) except -1 nogil:
        memcpy(self.proposal, self.position, self.size * sizeof(double))
        self.target.evaluate(self.work, self.width, density, gradient)
        if density:  # the two are adjacent in both places
            memcpy(self.log_prior, self.work + LOG_PRIOR * self.width, 2 * self.width * sizeof(double))
        if gradient:
            memcpy(self.gradient, self.proposed_gradient, self.size * sizeof(double))
        self.has_gradient = gradient
        return 0

    cdef void keep_accepted(self, double* kept, const double* proposed, Py_ssize_t rows) noexcept nogil:
        """Copy these rows of `proposed` into `kept`, for the particles whose proposals were accepted."""
        cdef const double* accepted = self.accepted
        cdef Py_ssize_t width = self.width, i, j
        cdef double old, new
        for i in range(rows):
            for j in range(width):
                old, new = kept[i * width + j], proposed[i * width + j]
                kept[i * width + j] = new if accepted[j] else old

    cdef void accept_or_reject(self) noexcept nogil:
        """Metropolis' rule. `log_ratio` becomes the whole log ratio, which is -inf for an impossible proposal."""
        cdef const double* log_prior = self.work + LOG_PRIOR * self.width
        cdef const double* log_likelihood = self.work + LOG_LIKELIHOOD * self.width
        cdef double gain, power = self.settings.power
        cdef Py_ssize_t j
        fill_uniforms(&self.stream, self.accepted, self.width)
        for j in range(self.width):
            gain = log_prior[j] - self.log_prior[j] + power * (log_likelihood[j] - self.log_likelihood[j])
            gain += self.log_ratio[j]
            self.log_ratio[j] = gain if fabs(gain) < INFINITY else -INFINITY
        for j in range(self.width):
            self.acceptance[j] = vexp(smaller(self.log_ratio[j], 0))
            self.accepted[j] = 1.0 if self.accepted[j] < self.acceptance[j] else 0.0
        self.keep_accepted(self.log_prior, log_prior, 2)

    cdef void add_to_total(self, Statistic row, const double* values) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.width):
            self.totals[row * self.width + j] += values[j]

    cdef int independence_step(self, StudentMixture proposer) except -1 nogil:
        cdef Py_ssize_t j
        proposer.draw(&self.stream, self.width, self.scratch, self.proposal)
        proposer.evaluate(self.position, self.width, self.scratch, self.log_ratio)
        proposer.evaluate(self.proposal, self.width, self.scratch, self.energy)
        for j in range(self.width):
            self.log_ratio[j] -= self.energy[j]
        self.target.evaluate(self.work, self.width, True, False)
        self.accept_or_reject()
        self.keep_accepted(self.position, self.proposal, self.target.dimensions)
        self.add_to_total(INDEPENDENCE_ACCEPTED, self.acceptance)
        self.has_gradient = False
        return 0

    cdef int random_walk_steps(self, const double[:, ::1] walks) except -1 nogil:
        cdef double* current
        cdef double* proposed
        cdef double low, period, scale
        cdef Py_ssize_t k, j
        memcpy(self.proposal, self.position, self.size * sizeof(double))
        for k in range(walks.shape[0]):
            current = self.position + <Py_ssize_t>walks[k, <int>WALK_COORDINATE] * self.width
            proposed = self.proposal + (current - self.position)
            low, period = walks[k, <int>WALK_START], walks[k, <int>WALK_LENGTH]
            fill_normals(&self.stream, proposed, self.width)
            fill_uniforms(&self.stream, self.step_sizes, self.width)
            for j in range(self.width):
                # The scale is random, with a heavy tail, so that a step sometimes reaches a distant value.
                scale = walks[k, <int>WALK_SCALE] * self.step_sizes[j] / sqrt(1 - self.step_sizes[j])
                proposed[j] = current[j] + proposed[j] * larger(scale, MIN_WALK_SCALE)
                # A step past one end of a bounded range wraps around to the other, which keeps the walk symmetric.
                proposed[j] -= period * floor((proposed[j] - low) / period) if period else 0
                self.log_ratio[j] = 0
            self.target.evaluate(self.work, self.width, True, False)
            self.accept_or_reject()
            self.keep_accepted(current, proposed, 1)
            memcpy(proposed, current, self.width * sizeof(double))
        self.has_gradient = False
        return 0

    # The inverse mass matrix is D S S D, where D holds its scales and S is its stretch. `momentum` stores D times the
    # true momentum. So a kick adds D times the gradient, and a drift adds D times the `velocity`, S S momentum.

    cdef void kick(self, StudentMixture inverse_mass, const double* gradient, double fraction) noexcept nogil:
        cdef const double* step_sizes = self.step_sizes
        cdef double* momentum = self.momentum
        cdef Py_ssize_t width = self.width, i, j
        cdef double scale, slope
        for i in range(inverse_mass.dimensions):
            scale = fraction * inverse_mass.scales[0, i]
            for j in range(width):
                slope = gradient[i * width + j]
                momentum[i * width + j] += scale * step_sizes[j] * (slope if fabs(slope) < MAX_GRADIENT else 0)

    cdef const double* velocity(self, StudentMixture inverse_mass) noexcept nogil:
        if inverse_mass.axes.shape[1] == 0:
            return self.momentum
        memcpy(self.scratch, self.momentum, self.size * sizeof(double))
        inverse_mass.stretch(0, 2, self.scratch, self.width)
        return self.scratch

    cdef void drift(self, StudentMixture inverse_mass) noexcept nogil:
        cdef const double* velocity = self.velocity(inverse_mass)
        cdef const double* step_sizes = self.step_sizes
        cdef double* proposal = self.proposal
        cdef Py_ssize_t width = self.width, i, j
        cdef double scale
        for i in range(inverse_mass.dimensions):
            scale = inverse_mass.scales[0, i]
            for j in range(width):
                proposal[i * width + j] += scale * step_sizes[j] * velocity[i * width + j]

    cdef void add_kinetic_energy(self, const double* velocity, double sign) noexcept nogil:
        cdef const double* momentum = self.momentum
        cdef double* energy = self.energy
        cdef Py_ssize_t width = self.width, i, j
        for i in range(self.target.dimensions):
            for j in range(width):
                energy[j] += sign / 2 * momentum[i * width + j] * velocity[i * width + j]

    cdef int hmc_step(self, StudentMixture inverse_mass) except -1 nogil:
        cdef Py_ssize_t step, j
        cdef bint last, is_hopeless, has_diverged
        if self.has_gradient:
            memcpy(self.proposal, self.position, self.size * sizeof(double))
        else:
            self.evaluate_here(False, True)
        fill_uniforms(&self.stream, self.step_sizes, self.width)
        for j in range(self.width):
            self.step_sizes[j] = self.settings.step_size * vexp(self.settings.jitter * vlog(self.step_sizes[j]))
            self.energy[j] = 0
        fill_normals(&self.stream, self.momentum, self.size)
        self.add_kinetic_energy(self.momentum, 1)
        inverse_mass.stretch(0, -1, self.momentum, self.width)

        self.kick(inverse_mass, self.gradient, 0.5)
        for step in range(self.settings.leapfrog_steps):
            last = step + 1 == self.settings.leapfrog_steps
            self.drift(inverse_mass)
            self.target.evaluate(self.work, self.width, last, True)
            self.kick(inverse_mass, self.proposed_gradient, 0.5 if last else 1)

        self.add_kinetic_energy(self.velocity(inverse_mass), -1)
        memcpy(self.log_ratio, self.energy, self.width * sizeof(double))
        self.accept_or_reject()
        self.keep_accepted(self.position, self.proposal, 2 * inverse_mass.dimensions)  # and the gradients, which follow
        self.add_to_total(HMC_ACCEPTED, self.acceptance)
        for j in range(self.width):
            # `energy` holds the fall in kinetic energy. If that alone is huge, the integration is to blame.
            is_hopeless = self.log_ratio[j] < -MAX_ENERGY_ERROR
            has_diverged = not self.energy[j] > -MAX_ENERGY_ERROR
            self.totals[OUT_OF_SUPPORT * self.width + j] += is_hopeless and not has_diverged
            self.totals[DIVERGENCES * self.width + j] += is_hopeless and has_diverged
        return 0


cdef inline void copy_rows(
    const double* source, Py_ssize_t source_stride, double* out, Py_ssize_t stride, Py_ssize_t rows, Py_ssize_t width
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(rows):
        memcpy(out + i * stride, source + i * source_stride, width * sizeof(double))


def advance(
    Target target not None, Settings settings, StudentMixture inverse_mass, StudentMixture proposer,
    const double[:, ::1] walks not None, double[:, ::1] state not None, double[:, ::1] totals not None,
    double[:, :, :] trace not None, Py_ssize_t first, Py_ssize_t last, const uint64_t[::1] key not None,
):
    """Move the particles in blocks `first` to `last`, in place, once for each draw of `trace`.

    `state` has a column for each particle, and its rows are those of a target's workspace, up to the gradient. Only
    the position is read. `trace` gets axes (dimension, particle, draw), for as many particles as it has room for,
    and may have a last row for the log density.

    With no `inverse_mass` there are no HMC steps, and with no `proposer` no independence steps. A row of `walks` is a
    discrete coordinate, the scale of its steps, and the start and length of the range that they wrap around, or 0.
    """
    cdef Py_ssize_t d = target.dimensions, n = state.shape[1], width = target.width or n
    cdef Py_ssize_t index, start, traced, draw, i, j
    cdef bint has_hmc = inverse_mass is not None, has_proposal = proposer is not None
    if (
        state.shape[0] != POSITION + 2 * d or n == 0 or n % width or width % LANES
        or not 0 <= first <= last <= n // width
        or (totals.shape[0], totals.shape[1]) != (STATISTICS, n) or trace.shape[1] > n or key.shape[0] != 4
        or has_hmc and (inverse_mass.dimensions != d or settings.leapfrog_steps < 1 or settings.hmc_period < 1)
        or has_proposal and proposer.dimensions != d
        or walks.shape[1] != WALK_COLUMNS
        or not all([0 <= walks[i, <int>WALK_COORDINATE] < d for i in range(walks.shape[0])])
    ):
        raise ValueError("the arrays' shapes do not agree")
    cdef Block block = Block(target, settings, width)
    with nogil:
        for index in range(first, last):
            start, traced = index * width, min(width, trace.shape[1] - index * width)
            seed_words(&block.stream, &key[0], index)
            copy_rows(&state[<int>POSITION, start], n, block.position, width, d, width)
            copy_rows(&totals[0, start], n, block.totals, width, STATISTICS, width)
            block.evaluate_here(True, has_hmc and not has_proposal and walks.shape[0] == 0)
            for draw in range(trace.shape[2]):
                for i in range(draw * settings.iterations, (draw + 1) * settings.iterations):
                    if has_proposal:
                        block.independence_step(proposer)
                    if walks.shape[0]:
                        block.random_walk_steps(walks)
                    if has_hmc and i % settings.hmc_period == 0:
                        block.hmc_step(inverse_mass)
                for i in range(min(d, trace.shape[0])):
                    for j in range(traced):
                        trace[i, start + j, draw] = block.position[i * width + j]
                if trace.shape[0] > d:
                    for j in range(traced):
                        trace[d, start + j, draw] = block.log_prior[j] + settings.power * block.log_likelihood[j]
            copy_rows(block.log_prior, width, &state[<int>LOG_PRIOR, start], n, 2, width)
            copy_rows(block.position, width, &state[<int>POSITION, start], n, 2 * d, width)
            copy_rows(block.totals, width, &totals[0, start], n, STATISTICS, width)
