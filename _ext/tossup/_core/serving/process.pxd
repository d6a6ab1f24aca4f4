# What belongs to the process and its threads: a count of forks, and a stream for each thread. Only `engine` uses it.

from libc.stdint cimport uint64_t

from tossup._core.sampling.sampler cimport Stream


cdef extern from *:
    """
    static unsigned long tossup_forks = 1;
    #ifdef _WIN32
    #include <process.h>
    #define tossup_watch_forks() ((void)0)
    #define TOSSUP_THREAD_LOCAL __declspec(thread)
    #define __builtin_prefetch(address) ((void)0)
    #else
    #include <pthread.h>
    #include <unistd.h>
    static void tossup_count_fork(void) { tossup_forks++; }
    #define tossup_watch_forks() ((void)pthread_atfork(NULL, NULL, tossup_count_fork))
    #define TOSSUP_THREAD_LOCAL _Thread_local
    #endif
    #define TOSSUP_LOCAL_WORDS 384
    static TOSSUP_THREAD_LOCAL uint64_t tossup_local[TOSSUP_LOCAL_WORDS];
    """
    const unsigned long forks "tossup_forks"
    void watch_forks "tossup_watch_forks" ()
    int getpid() nogil
    void prefetch "__builtin_prefetch" (const void* address)
    enum:
        LOCAL_WORDS "TOSSUP_LOCAL_WORDS"
    uint64_t* local_memory "tossup_local"


cdef struct Local:
    unsigned long forks  # when it was seeded, or 0
    Stream stream
