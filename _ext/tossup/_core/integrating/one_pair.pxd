from tossup._core.integrating.question cimport Question, Questions, Race


cdef bint race_one_pair(const Questions* questions, const Question* question, Race* out) noexcept nogil
cdef bint direct_quantiles(const Questions* questions, const Question* question) noexcept nogil
cdef bint swept_quantiles(
    const Questions* questions, const Question* question, const double* guesses, const double* rates
) noexcept nogil
cdef bint one_interval(const Questions* questions, const Question* question) noexcept nogil
