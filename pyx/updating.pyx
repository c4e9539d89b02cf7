"""A triangular factor that takes one row at a time, and the nested fit after each."""

from libc.math cimport INFINITY, fabs, sqrt

import numpy as np


cdef class RunningNoise:
    """Sums over the recursive residuals so far: e under the null, and r under the full model.

    With u a row of the orthonormal tested columns, it keeps Σ uu'e² and Σ uu'r², which the
    rotations that take in a row also bring up to date. It keeps sums of the tested leverages
    h = u'u too. These add up to the tested rank, so each new row shrinks the earlier ones: all by
    the same factor if one column is tested, and they are taken to do so if there are more.
    """

    cdef double[:, :, ::1] scatter
    cdef double[::1] cosines, sines, direction
    cdef Py_ssize_t q, rank
    cdef double h_r2, h, h2, all_h2

    def __init__(self, Py_ssize_t q):
        self.q, self.scatter = q, np.zeros((2, q + 1, q))
        self.cosines, self.sines, self.direction = np.zeros((3, q))


cdef inline void turn(RunningNoise noise, double* scatter, double residual) noexcept nogil:
    """Give the new row the last place in a symmetric matrix, and rotate that on both sides.

    Only the lower triangle is kept.
    """
    cdef Py_ssize_t j, other, q = noise.q
    cdef double c, s, top, own, cross, corner = residual * residual
    cdef double* last = scatter + q * q
    for j in range(q):
        last[j] = 0.0
    for j in range(q):
        c, s, own, cross = noise.cosines[j], noise.sines[j], scatter[j * q + j], last[j]
        for other in range(j):
            top = scatter[j * q + other]
            scatter[j * q + other] = c * top + s * last[other]
            last[other] = c * last[other] - s * top
        for other in range(j + 1, q):
            top = scatter[other * q + j]
            scatter[other * q + j] = c * top + s * last[other]
            last[other] = c * last[other] - s * top
        scatter[j * q + j] = c * c * own + 2 * c * s * cross + s * s * corner
        last[j] = c * s * (corner - own) + (c * c - s * s) * cross
        corner = s * s * own - 2 * c * s * cross + c * c * corner


cdef inline void take(RunningNoise noise, double e, double r, Py_ssize_t rank) noexcept nogil:
    """Add a row's residuals, given its rotations and the tested rank that it leaves."""
    cdef Py_ssize_t j
    cdef double h = 0.0, shrink = 1.0
    turn(noise, &noise.scatter[0, 0, 0], e)
    turn(noise, &noise.scatter[1, 0, 0], r)
    for j in range(noise.q):
        h += (1 - h) * noise.sines[j] * noise.sines[j]
    if noise.rank:
        shrink = (rank - h) / noise.rank
    noise.all_h2 = shrink * shrink * noise.all_h2 + h * h
    if rank > noise.rank:
        # A row that raises the rank is fitted exactly, and says nothing of the noise.
        h = 0.0
    noise.h_r2 = shrink * noise.h_r2 + h * r * r
    noise.h = shrink * noise.h + h
    noise.h2 = shrink * shrink * noise.h2 + h * h
    noise.rank = rank


cdef inline double along(RunningNoise noise, const double* scatter) noexcept nogil:
    """b'Vb, for one of the matrices V and the direction b of the fitted effect."""
    cdef Py_ssize_t j, other, q = noise.q
    cdef double inner, total = 0.0
    cdef const double* b = &noise.direction[0]
    for j in range(q):
        inner = 0.0
        for other in range(j):
            inner += scatter[j * q + other] * b[other]
        total += b[j] * (2 * inner + scatter[j * q + j] * b[j])
    return total


def update(double[:, ::1] r, double[::1] sizes, double[:, ::1] rows, const double[::1] shift,
           const double[::1] tolerance, const double[::1] roots, Py_ssize_t null,
           double[:, ::1] out, RunningNoise noise=None):
    """Rotate rows of the null's columns, the tested ones and y into r, overwriting them.

    r is (p, p) and rows is (m, p), of which the first `null` columns are the null's. Each row
    enters as (row - shift) * root, where `roots` has the square roots of the weights. `sizes` has
    each column's running sum of squares. A column counts from the first row on which its residual
    exceeds `tolerance` times its length. out is (3, m), and gets f2, k and k_null after each row.

    With `noise` it is (11, m), and also gets: the explained and residual sums of squares; Σ uu'e²
    and Σ uu'r² along the fitted effect; Σ h r², Σ h and Σ h² over the rows that have a residual;
    and Σ h² over all rows.
    """
    cdef Py_ssize_t i, j, later, width = r.shape[0], k, k_null
    cdef double cosine, sine, length, top, explained, rss, unit, e = 0.0
    cdef bint watched = noise is not None
    if not (width == r.shape[1] == rows.shape[1] == sizes.shape[0] == shift.shape[0]
            == tolerance.shape[0]):
        raise ValueError("r must be square, and rows, sizes, shift and tolerance as wide as it")
    if out.shape[0] != 3 + 8 * watched or not rows.shape[0] == roots.shape[0] == out.shape[1]:
        raise ValueError("roots must have shape (len(rows),), and out (3 or 11, len(rows))")
    if not 0 <= null < width:
        raise ValueError(f"null must be from 0 to {width - 1}")
    if watched and (noise.q < 1 or noise.q != width - 1 - null):
        raise ValueError("noise must be made for the tested columns, and there must be some")
    with nogil:
        for i in range(rows.shape[0]):
            for j in range(width):
                sizes[j] += (rows[i, j] * roots[i]) * (rows[i, j] * roots[i])
                rows[i, j] = (rows[i, j] - shift[j]) * roots[i]
            k = k_null = 0
            for j in range(width):
                cosine, sine = 1.0, 0.0
                if j == null:
                    e = rows[i, width - 1]
                if r[j, j] != 0.0 or fabs(rows[i, j]) > tolerance[j] * sqrt(sizes[j]):
                    length = sqrt(r[j, j] * r[j, j] + rows[i, j] * rows[i, j])
                    cosine, sine = r[j, j] / length, rows[i, j] / length
                    r[j, j] = length
                    for later in range(j + 1, width):
                        top = r[j, later]
                        r[j, later] = cosine * top + sine * rows[i, later]
                        rows[i, later] = cosine * rows[i, later] - sine * top
                    k += j < width - 1
                    k_null += j < null
                if watched and null <= j < width - 1:
                    noise.cosines[j - null], noise.sines[j - null] = cosine, sine
            explained, rss = 0.0, r[width - 1, width - 1] * r[width - 1, width - 1]
            for j in range(null, width - 1):
                explained += r[j, width - 1] * r[j, width - 1]
            if watched:
                take(noise, e, rows[i, width - 1] if rss > 0.0 else 0.0, k - k_null)
                out[3, i], out[4, i] = explained, rss
                unit = 1 / sqrt(explained) if explained > 0.0 else 0.0
                for j in range(noise.q):
                    noise.direction[j] = r[null + j, width - 1] * unit
                for j in range(2):
                    out[5 + j, i] = along(noise, &noise.scatter[j, 0, 0])
                out[7, i], out[8, i], out[9, i] = noise.h_r2, noise.h, noise.h2
                out[10, i] = noise.all_h2
            if rss > 0.0:
                out[0, i] = explained / rss
            elif sqrt(explained) > tolerance[width - 1] * sqrt(sizes[width - 1]):
                out[0, i] = INFINITY
            else:
                # The null fits these rows exactly, so they test nothing.
                out[0, i], k = 0.0, k_null
            out[1, i], out[2, i] = k, k_null
