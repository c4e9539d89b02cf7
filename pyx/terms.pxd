# The checks that the kernels of model selection make on their arguments. Their loops run
# without bounds checks, so nothing may reach them that would index outside an array.


cdef inline int require(bint holds, str rule) except -1:
    if not holds:
        raise ValueError(rule)
    return 0


cdef inline int require_within(const int[::1] values, Py_ssize_t stop, str name) except -1:
    cdef Py_ssize_t i
    for i in range(values.shape[0]):
        if not 0 <= values[i] < stop:
            raise ValueError(f"{name}[{i}] is {values[i]}, which is outside 0 to {stop - 1}")
    return 0


cdef inline int require_starts(const int[::1] starts, Py_ssize_t total, int least_step) except -1:
    """`starts` must cut range(total) into pieces that are at least `least_step` long."""
    cdef Py_ssize_t i, last = starts.shape[0] - 1
    cdef bint valid = last > 0 and starts[0] == 0 and starts[last] == total
    for i in range(last):
        valid &= <Py_ssize_t>starts[i + 1] - starts[i] >= least_step
    if not valid:
        raise ValueError(f"starts must rise from 0 to {total}, by {least_step} or more at a time")
    return 0
