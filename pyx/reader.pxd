# Columns of float32 or float64 values in any memory layout, read in place.

from cpython.buffer cimport PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.string cimport memcpy, strlen

from dispatch cimport unaliased
from gather cimport prefetch


cdef struct Column:
    const char* start
    Py_ssize_t stride
    bint single


cdef inline Column* columns_of(list arrays, Py_ssize_t height, Py_ssize_t* width) except NULL:
    """The columns of some vectors and matrices, and in `width` their number plus the constant.

    The caller frees the result, and keeps the arrays alive for as long as it is used.
    """
    cdef Py_buffer view
    cdef Py_ssize_t j, at = 0
    width[0] = 1
    for array in arrays:
        width[0] += 1 if array.ndim == 1 else array.shape[1]
    cdef Column* columns = <Column*>PyMem_Malloc(width[0] * sizeof(Column))
    if columns == NULL:
        raise MemoryError
    try:
        for array in arrays:
            PyObject_GetBuffer(array, &view, PyBUF_RECORDS_RO)
            try:
                if (view.ndim > 2 or view.shape[0] != height
                        or view.format[strlen(view.format) - 1] not in b"fd"):
                    raise ValueError("the arrays must be float vectors or matrices of one height")
                for j in range(1 if view.ndim == 1 else view.shape[1]):
                    columns[at] = Column(<const char*>view.buf + j * view.strides[view.ndim - 1],
                                         view.strides[0], view.itemsize == 4)
                    at += 1
            finally:
                PyBuffer_Release(&view)
    except BaseException:
        PyMem_Free(columns)
        raise
    return columns


cdef inline const double* per_row(const double[::1] values, Py_ssize_t height) except? NULL:
    """A vector that has one value for each row, or NULL for None."""
    if values is None:
        return NULL
    if values.shape[0] != height:
        raise ValueError(f"there are {values.shape[0]} values for {height} rows")
    return &values[0]


cdef inline void load(const Column* source, Py_ssize_t first, Py_ssize_t count,
                      unaliased out) noexcept nogil:
    """Copy `count` values of a column, from the row `first` on."""
    cdef const char* start = source.start + first * source.stride
    cdef Py_ssize_t i, stride = source.stride
    if source.single:
        for i in range(count):
            out[i] = (<const float*>(start + i * stride))[0]
    elif stride == sizeof(double):
        memcpy(out, start, count * sizeof(double))
    elif stride >= 256 and <size_t>start & 63 < 8:
        # Long rows lie too far apart for the processor to foresee what later columns need.
        for i in range(count):
            out[i] = (<const double*>(start + i * stride))[0]
            prefetch(start + i * stride + 128)
    else:
        for i in range(count):
            out[i] = (<const double*>(start + i * stride))[0]


cdef inline Py_ssize_t block_height(Py_ssize_t width) noexcept nogil:
    """The rows in a block that fills most of the first-level cache.

    It is an odd number of cache lines, so that the columns do not compete for the same ones.
    """
    return max(4096 // width, 64) & ~15 | 8
