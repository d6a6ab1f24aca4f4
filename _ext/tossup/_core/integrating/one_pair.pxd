# The entries of one_pair.pyx, for pairs that the methods in `pair_lanes` have left.

from tossup._core.integrating.pair_query cimport PairQuery, PairResult, QueryQueue


cdef struct Guess:
    # A starting point for a quantile that is not yet known.
    double value  # or NaN
    double rate  # how fast it moves with its probability


cdef bint race_one_pair(const QueryQueue* queue, const PairQuery* query, PairResult* out) noexcept nogil
cdef bint complete_quantiles(const QueryQueue* queue, const PairQuery* query, const Guess* guesses) noexcept nogil
