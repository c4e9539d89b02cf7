"""A triangular factor that takes one row at a time, and the nested fit after each."""

from libc.math cimport INFINITY, fabs, sqrt


def update(double[:, ::1] r, double[::1] sizes, double[:, ::1] rows, const double[::1] shift,
           const double[::1] tolerance, const double[::1] roots, Py_ssize_t null,
           double[:, ::1] out):
    """Rotate rows of the null's columns, the tested ones and y into r, overwriting them.

    r is (p, p) and rows is (m, p), of which the first `null` columns are the null's. Each row
    enters as (row - shift) * root, where `roots` has the square roots of the weights. `sizes` has
    each column's running sum of squares. A column counts from the first row on which its residual
    exceeds `tolerance` times its length. out is (3, m), and gets f2, k and k_null after each row.
    """
    cdef Py_ssize_t i, j, later, width = r.shape[0], k, k_null
    cdef double cosine, sine, length, top, explained, rss
    if not (width == r.shape[1] == rows.shape[1] == sizes.shape[0] == shift.shape[0]
            == tolerance.shape[0]):
        raise ValueError("r must be square, and rows, sizes, shift and tolerance as wide as it")
    if out.shape[0] != 3 or not rows.shape[0] == roots.shape[0] == out.shape[1]:
        raise ValueError("roots must have shape (len(rows),), and out (3, len(rows))")
    if not 0 <= null < width:
        raise ValueError(f"null must be from 0 to {width - 1}")
    with nogil:
        for i in range(rows.shape[0]):
            for j in range(width):
                sizes[j] += (rows[i, j] * roots[i]) * (rows[i, j] * roots[i])
                rows[i, j] = (rows[i, j] - shift[j]) * roots[i]
            k = k_null = 0
            for j in range(width):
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
            explained, rss = 0.0, r[width - 1, width - 1] * r[width - 1, width - 1]
            for j in range(null, width - 1):
                explained += r[j, width - 1] * r[j, width - 1]
            if rss > 0.0:
                out[0, i] = explained / rss
            elif sqrt(explained) > tolerance[width - 1] * sqrt(sizes[width - 1]):
                out[0, i] = INFINITY
            else:
                # The null fits these rows exactly, so they test nothing.
                out[0, i], k = 0.0, k_null
            out[1, i], out[2, i] = k, k_null
