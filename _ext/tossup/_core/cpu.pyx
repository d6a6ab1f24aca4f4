"""Which builds of the kernels this processor and operating system can run."""

cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GNUC__)
    #define tossup_has(feature) __builtin_cpu_supports(feature)
    #else
    #define tossup_has(feature) 0
    #endif
    #define tossup_avx2 (tossup_has("avx2") && tossup_has("fma") && tossup_has("bmi2"))
    #define tossup_avx512 \
        (tossup_avx2 && tossup_has("avx512f") && tossup_has("avx512dq") && tossup_has("avx512vl"))
    """
    const bint tossup_avx2
    const bint tossup_avx512


def supported_builds():
    """The names of the builds that can run here, fastest first."""
    supported = {"avx512": tossup_avx512, "avx2": tossup_avx2, "baseline": True}
    return [name for name in supported if supported[name]]
