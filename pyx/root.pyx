"""The triangular root of a tall matrix, read in blocks, and its reduction to full rank.

A root's first column is the constant. Each other column j stands for
values * unit[j] - shift[j], where unit is a power of two and shift is the running mean, so
that neither the data's scale nor their distance from zero costs any digits.
"""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, copysign, fabs, frexp, ldexp, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from dispatch cimport aligned, dispatched, unaliased
from householder cimport depth_of, dot, reflect
from reader cimport Column, block_height, columns_of, load, per_row

import numpy as np


cdef inline double _largest(const double* values, Py_ssize_t count) noexcept nogil:
    """The largest size among some values, or NaN if there is one."""
    cdef Py_ssize_t i
    cdef int64_t bits, top = 0
    cdef double largest
    # Sizes order like their bits, and NaN lies above them all.
    for i in range(count):
        memcpy(&bits, &values[i], 8)
        top = max(top, bits & <int64_t>0x7fffffffffffffff)
    memcpy(&largest, &top, 8)
    return largest


cdef dispatched _pack(const Column* sources, Py_ssize_t width, Py_ssize_t first, Py_ssize_t count,
                      const double* roots, double* r, Py_ssize_t rows, double* unit, double* shift,
                      double* block, Py_ssize_t stride, bint* finite) noexcept nogil:
    """Lay rows out in block, weighted, after moving the root to units and shifts that suit."""
    cdef double* column
    cdef double largest, change, mean, scale, centre, added, before = r[0] * r[0]
    cdef Py_ssize_t i, j
    cdef int exponent
    for i in range(count):
        block[i] = 1.0 if roots == NULL else roots[first + i]
    added = dot(block, block, count)
    for j in range(1, width):
        column = block + j * stride
        load(&sources[j - 1], first, count, column)
        largest = _largest(column, count)
        if not largest <= DBL_MAX:
            finite[0] = False
            return
        if largest * unit[j] > 1.0:
            frexp(largest, &exponent)
            change = ldexp(1.0, -min(exponent, 1022)) / unit[j]
            unit[j] = ldexp(1.0, -min(exponent, 1022))
            shift[j] *= change
            for i in range(min(j + 1, rows)):
                r[j * rows + i] *= change
        scale, centre, mean = unit[j], shift[j], 0.0
        for i in range(count):
            column[i] *= scale
            mean += column[i] * (block[i] * block[i])
        if added > 0.0:
            centre += (mean - centre * added) / (before + added)
        r[j * rows] -= r[0] * (centre - shift[j])
        shift[j] = centre
        _centre(column, block, centre, count)


cdef inline void _centre(unaliased column, const double* roots, double centre,
                         Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        column[i] = (column[i] - centre) * roots[i]


cdef inline void _turn_four(const double* pivot, unaliased a, unaliased b, unaliased c,
                            unaliased d, Py_ssize_t count, double head, double weight,
                            double* top, Py_ssize_t rows) noexcept nogil:
    """Reflect four columns at once, which reads the pivot a quarter as often."""
    cdef double sa = 0.0, sb = 0.0, sc = 0.0, sd = 0.0
    cdef Py_ssize_t i
    for i in range(count):
        sa += pivot[i] * a[i]
        sb += pivot[i] * b[i]
        sc += pivot[i] * c[i]
        sd += pivot[i] * d[i]
    sa = weight * (sa + head * top[0])
    sb = weight * (sb + head * top[rows])
    sc = weight * (sc + head * top[2 * rows])
    sd = weight * (sd + head * top[3 * rows])
    top[0] -= sa * head
    top[rows] -= sb * head
    top[2 * rows] -= sc * head
    top[3 * rows] -= sd * head
    for i in range(count):
        a[i] -= sa * pivot[i]
        b[i] -= sb * pivot[i]
        c[i] -= sc * pivot[i]
        d[i] -= sd * pivot[i]


cdef dispatched _absorb(double* r, Py_ssize_t rows, Py_ssize_t width, double* block,
                        Py_ssize_t count, Py_ssize_t stride) noexcept nogil:
    """Reflect the first `rows` columns of block into the triangle r."""
    cdef double* pivot
    cdef double* column
    cdef double below, norm, corner, head, weight, along
    cdef Py_ssize_t i, j, k
    for j in range(rows):
        pivot = block + j * stride
        below = dot(pivot, pivot, count)
        # Columns are at most 1 in size, so this is the rounding of rounding, about to underflow.
        if below < 1e-280:
            continue
        corner = r[j * rows + j]
        norm = sqrt(corner * corner + below)
        head = corner + copysign(norm, corner)
        weight = 1.0 / (norm * fabs(head))
        r[j * rows + j] = -copysign(norm, corner)
        k = j + 1
        while k + 4 <= width:
            column = block + k * stride
            _turn_four(pivot, column, column + stride, column + 2 * stride, column + 3 * stride,
                       count, head, weight, r + k * rows + j, rows)
            k += 4
        while k < width:
            column = block + k * stride
            along = weight * (dot(pivot, column, count) + head * r[k * rows + j])
            r[k * rows + j] -= along * head
            for i in range(count):
                column[i] -= along * pivot[i]
            k += 1


cdef class Reader:
    """Float vectors and matrices of one height, side by side after the constant, read in place.

    Each row is multiplied by its entry in `root_weights`, unless that is None.
    """

    cdef tuple held
    cdef Column* sources
    cdef const double* root_weights
    cdef Py_ssize_t height, width

    def __cinit__(self, list arrays, const double[::1] root_weights):
        self.held, self.height = (tuple(arrays), root_weights), len(arrays[0])
        self.root_weights = per_row(root_weights, self.height)
        self.sources = columns_of(arrays, self.height, &self.width)

    def __dealloc__(self):
        PyMem_Free(self.sources)

    def read(self, double[::1, :] r, double[:, ::1] scaling):
        """Absorb the rows into r. `scaling` has its units and shifts. False if not finite."""
        _require_root(r.shape[0], r.shape[1], scaling, self.width)
        cdef Py_ssize_t first = 0, size, stride = block_height(self.width)
        cdef char* memory = <char*>PyMem_Malloc(stride * self.width * sizeof(double) + 64)
        if memory == NULL:
            raise MemoryError
        cdef double* block = aligned(memory)
        cdef bint finite = True
        with nogil:
            while first < self.height and finite:
                size = min(stride, self.height - first)
                _pack(self.sources, self.width, first, size, self.root_weights, &r[0, 0],
                      r.shape[0], &scaling[0, 0], &scaling[1, 0], block, stride, &finite)
                if finite:
                    _absorb(&r[0, 0], r.shape[0], self.width, block, size, stride)
                first += size
        PyMem_Free(memory)
        return finite

    def lay_out(self, double[::1, :] block, double[::1, :] r, double[:, ::1] scaling):
        """Like read, but leave the rows in block, ready to be absorbed."""
        _require_root(r.shape[0], r.shape[1], scaling, self.width)
        if block.shape[0] != self.height or block.shape[1] != self.width:
            raise ValueError("block must have the shape of the rows, with the constant")
        cdef bint finite = True
        with nogil:
            _pack(self.sources, self.width, 0, self.height, self.root_weights, &r[0, 0],
                  r.shape[0], &scaling[0, 0], &scaling[1, 0], &block[0, 0], self.height, &finite)
        return finite


cdef int _require_root(Py_ssize_t rows, Py_ssize_t columns, const double[:, ::1] scaling,
                       Py_ssize_t width) except -1:
    if not 0 < rows <= columns == width == scaling.shape[1] or scaling.shape[0] != 2:
        raise ValueError("r must be no taller than wide, and scaling must be 2 by its width")
    return 0


def absorb(double[::1, :] r, double[::1, :] block):
    """Reflect as many of block's columns as r has rows into r. The rest stay in block."""
    if not r.shape[0] <= r.shape[1] == block.shape[1]:
        raise ValueError("r must be no taller than wide, and as wide as block")
    with nogil:
        _absorb(&r[0, 0], r.shape[0], r.shape[1], &block[0, 0], block.shape[0], block.shape[0])


cdef inline double _inherited(const double* a, Py_ssize_t rows, const double* column,
                              Py_ssize_t rank, const Py_ssize_t* basis, const double* error,
                              double* work) noexcept nogil:
    """The rounding that a column's residual takes over from the columns that explain it."""
    cdef const double* earlier
    cdef double coefficient, total = 0.0
    cdef Py_ssize_t i, step
    memcpy(work, column, rank * sizeof(double))
    for step in range(rank - 1, -1, -1):
        earlier = a + basis[step] * rows
        coefficient = work[step] / earlier[step]
        total += fabs(coefficient) * error[basis[step]]
        for i in range(step):
            work[i] -= coefficient * earlier[i]
    return total


cdef dispatched _reduce(double* a, Py_ssize_t rows, Py_ssize_t width, Py_ssize_t eligible,
                        const double* floor, const double* ceiling, const double* error,
                        Py_ssize_t* basis, double* work, Py_ssize_t* found) noexcept nogil:
    cdef double* column
    cdef double norm
    cdef Py_ssize_t i, j, depth, rank = 0
    for j in range(width):
        column = a + j * rows
        depth = depth_of(column, rank, rows)
        norm = sqrt(dot(column + rank, column + rank, depth))
        if (norm <= ceiling[j]
                and norm <= floor[j] + _inherited(a, rows, column, rank, basis, error, work)):
            for i in range(depth):
                column[rank + i] = 0.0
        elif j < eligible:
            reflect(column + rank, depth, norm, rows, width - j - 1)
            basis[rank] = j
            rank += 1
    found[0] = rank


def reduce(const double[::1, :] r, const double[:, ::1] scaling, const double[::1] rounding,
           order, Py_ssize_t eligible):
    """Triangularise the columns `order` of a root, unshifted, skipping the redundant ones.

    Columns after the first `eligible` are carried along but never become pivots. Any column that
    the pivots before it explain to within rounding gets a residual of exactly zero. Returns the
    matrix, the places in `order` of the pivots, and each column's own threshold.
    """
    cdef Py_ssize_t rows = r.shape[0], width = len(order), i, j, source, rank
    cdef double spread, size
    _require_root(min(rows, 1), r.shape[1], scaling, rounding.shape[0])
    matrix = np.empty((rows, width), order="F")
    scratch = np.empty((4, width + 1))
    cdef double[::1, :] a = matrix
    cdef double[:, ::1] lanes = scratch
    cdef double* floor = &lanes[0, 0]
    cdef double* ceiling = &lanes[1, 0]
    cdef double* error = &lanes[2, 0]
    cdef Py_ssize_t* basis = <Py_ssize_t*>PyMem_Malloc((width + 1) * sizeof(Py_ssize_t))
    if basis == NULL:
        raise MemoryError
    try:
        for j in range(width):
            source = order[j]
            if not 0 <= source < r.shape[1]:
                raise ValueError(f"the root has no column {source}")
            for i in range(rows):
                a[i, j] = r[i, source]
            a[0, j] += r[0, 0] * scaling[1, source]
            spread = sqrt(dot(&a[0, j] + 1, &a[0, j] + 1, rows - 1))
            size = sqrt(spread * spread + a[0, j] * a[0, j])
            # A column that visibly varies is not lost while 1% of its spread is unexplained,
            # however coarse its own or the others' float32 values are.
            ceiling[j] = INFINITY
            if spread > rounding[source] * size:
                ceiling[j] = max(0.01 * spread, 1e-13 * size)
            # A column's own values may come from a few steps of arithmetic, hence 1e-13. What it
            # inherits is only the others' last rounding, and that of the factorisation.
            floor[j] = min(max(1e-13, 4.0 * rounding[source]) * size, ceiling[j])
            error[j] = 0.5 * rounding[source] * size + 1e-14 * spread
        with nogil:
            _reduce(&a[0, 0], rows, width, eligible, floor, ceiling, error, basis, &lanes[3, 0],
                    &rank)
        return matrix, [basis[i] for i in range(rank)], scratch[0, :width]
    finally:
        PyMem_Free(basis)
