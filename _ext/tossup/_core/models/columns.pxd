# The operands of an elementwise function of a distribution: the point, and then the family's parameters.

from tossup._core.family cimport Family, parameter_count
from tossup._core.lanes cimport LANES, CacheLine, pad


cdef enum:
    OPERANDS = 4


cdef struct Column:
    const double* values
    Py_ssize_t stride  # 0 for an operand that is the same throughout


cdef struct Operands:
    CacheLine aligned
    double x[LANES]
    double parameters[OPERANDS - 1][LANES]
    bint is_fresh  # whether the parameters may differ from the last block's


cdef inline void read_column(Column column, Py_ssize_t start, int count, double* out) noexcept nogil:
    cdef int n
    if column.stride == 0:
        for n in range(count):
            out[n] = column.values[0]
    elif column.stride == 1:
        for n in range(count):
            out[n] = column.values[start + n]
    else:
        for n in range(count):
            out[n] = column.values[(start + n) * column.stride]


cdef inline void read_operands(
    Operands* operands, Family family, const Column* columns, Py_ssize_t start, int count
) noexcept nogil:
    """One block, padded to whole vectors."""
    cdef int j
    read_column(columns[0], start, count, operands.x)
    pad(operands.x, count)
    operands.is_fresh = False
    for j in range(parameter_count(family)):
        if start == 0 or columns[j + 1].stride != 0:
            read_column(columns[j + 1], start, count, operands.parameters[j])
            pad(operands.parameters[j], count)
            operands.is_fresh = True
