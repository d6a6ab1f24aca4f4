cdef extern from *:
    """
    #define TOSSUP_MOST_TRIALS 9e11
    #define TOSSUP_MOST_REWARD 1e90
    """
    const double MOST_TRIALS "TOSSUP_MOST_TRIALS"  # with the prior, within the integrator's range
    const double MOST_REWARD "TOSSUP_MOST_REWARD"


cdef void age_rows(double* rows, Py_ssize_t count, Py_ssize_t width, double age, double half_life) noexcept nogil
cdef int check_reading(double reading, double now, double half_life, str subject) except -1
