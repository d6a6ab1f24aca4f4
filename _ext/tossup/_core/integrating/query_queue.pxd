# Add queries to a queue with `ask`, and finish with `answer`. pair_query.pxd has their types.

from tossup._core.integrating.pair_query cimport PairQuery, QueryQueue


cdef void ask(QueryQueue* queue, const PairQuery* query) noexcept nogil
cdef void answer(QueryQueue* queue) noexcept nogil
