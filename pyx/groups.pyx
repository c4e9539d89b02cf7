"""Deviations from running group means, which take a factor out of some columns in one pass."""

from libc.math cimport sqrt


def deviate(double[:, ::1] rows, const Py_ssize_t[::1] groups, const double[::1] weights,
            double[:, ::1] means, double[::1] mass):
    """Replace each row x by sqrt(W / (W + w)) (x - m), and then add it to its group.

    m and W are the mean and the total weight of the group's earlier rows, which `means` and `mass`
    hold, and w is the row's weight, or 1 if `weights` is None. The new rows have the weighted
    inner products of the deviations from the final means (Helmert's transformation), and a column
    that is constant within groups becomes exactly zero.
    """
    cdef Py_ssize_t i, j, group, count = rows.shape[0], width = rows.shape[1]
    cdef double weight = 1.0, total, share, scale, gap
    cdef bint weighted = weights is not None
    if groups.shape[0] != count or (weighted and weights.shape[0] != count):
        raise ValueError("there must be one group and one weight for each row")
    if means.shape[0] != mass.shape[0] or means.shape[1] != width:
        raise ValueError("means must have a row for each group, as wide as the rows")
    for i in range(count):
        if not 0 <= groups[i] < mass.shape[0]:
            raise ValueError(f"there is no group {groups[i]}")
    with nogil:
        for i in range(count):
            group = groups[i]
            if weighted:
                weight = weights[i]
            total = mass[group] + weight
            share, scale = weight / total, sqrt(mass[group] / total)
            mass[group] = total
            for j in range(width):
                gap = rows[i, j] - means[group, j]
                means[group, j] += share * gap
                rows[i, j] = scale * gap
