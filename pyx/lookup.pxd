# How other kernels reach the Bayes factors of an evidence.Tables.

from cpython.pycapsule cimport PyCapsule_GetPointer


cdef struct Lookup:
    void* tables
    Py_ssize_t count
    bint has_moments
    # Fills log_bf for `count` pairs of a table's index and f2. The indexes are not checked.
    # Tables made with moments=True also fill the mean and mean square of 1 / (1 + g), unless those
    # are NULL. Other tables leave them alone.
    void (*evaluate)(void* tables, Py_ssize_t count, const int* index, const double* f2,
                     double* log_bf, double* mean, double* square) noexcept nogil


cdef inline Lookup* lookup_of(object tables, Py_ssize_t highest, bint moments) except NULL:
    """The way into some tables, which must have every index up to `highest`."""
    cdef Lookup* lookup = <Lookup*>PyCapsule_GetPointer(tables.capsule(), "lindley.Lookup")
    if lookup.count <= highest or (moments and not lookup.has_moments):
        raise ValueError("tables must cover every rank, with moments if those are needed")
    return lookup
