# Fetching a matrix's values early: runs of them, and columns that cross contiguous rows.

from libc.stdint cimport int8_t

ctypedef fused stored:
    double
    float
    int8_t

cdef extern from *:
    """
    #if defined(__GNUC__)
    #define lindley_prefetch(address) __builtin_prefetch(address, 0, 3)
    #else
    #define lindley_prefetch(address)
    #endif
    """
    void prefetch "lindley_prefetch"(const void* address) noexcept nogil

cdef enum:
    BATCH = 16        # columns at a time, of which neighbours share their cache lines
    STRETCH = 64      # rows at a time


cdef inline void request(const stored* x, Py_ssize_t count) noexcept nogil:
    """Start to fetch some values. Unasked, memory and arithmetic wait for each other."""
    cdef Py_ssize_t line
    for line in range((count * sizeof(stored) + 63) >> 6):
        prefetch(<const char*>x + 64 * line)


cdef inline void gather(const stored* x, Py_ssize_t row_step, const Py_ssize_t* offsets,
                        Py_ssize_t count, Py_ssize_t rows, stored* out) noexcept nogil:
    """Copy up to STRETCH rows of up to BATCH columns, each to a STRETCH of out."""
    cdef const stored* row
    cdef Py_ssize_t i, j
    for i in range(rows):
        row = x + i * row_step
        for j in range(count):
            prefetch(row + 8 * row_step + offsets[j])
            out[j * STRETCH + i] = row[offsets[j]]
