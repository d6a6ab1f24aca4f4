from tossup._core.integrating.question cimport Question, Questions, Race


cdef struct Guess:
    # At a quantile that is not yet known.
    double value  # or NaN
    double rate  # how fast it moves with its probability


cdef bint race_one_pair(const Questions* questions, const Question* question, Race* out) noexcept nogil
cdef bint complete_quantiles(const Questions* questions, const Question* question, const Guess* guesses) noexcept nogil
