# The likelihood of one block of columns Z at many values g of its prior variance.
#
# Z'Z is reduced to a tridiagonal matrix once. After that each g costs one short recurrence, and the
# values of g go through it side by side in the vector lanes.

from libc.math cimport copysign, log, sqrt

from dispatch cimport unaliased
from householder cimport dot, subtract

cdef enum:
    LANES = 32  # values of g at a time
    # Pivots are multiplied together before their log is taken. Each is under 1e15.
    PIVOTS_TO_A_LOG = 16


cdef inline double _mirror(double* x, Py_ssize_t count) noexcept nogil:
    """Replace x by v, where I - v v' turns x into a multiple of (1, 0, ...), and return that."""
    cdef double scale, norm = sqrt(dot(x, x, count)), first = -copysign(norm, x[0])
    cdef Py_ssize_t i
    scale = 1.0 / sqrt(norm * norm - first * x[0]) if norm > 1e-140 else 0.0
    x[0] -= first
    for i in range(count):
        x[i] *= scale
    return first


cdef inline double _update_row(unaliased row, const double* v, const double* w,
                               const double* next_v, unaliased product,
                               Py_ssize_t count) noexcept nogil:
    """From its diagonal on, take v w' + w v' off a row, and add its part in A next_v to product."""
    cdef double value, total = 0.0, own_v = v[0], own_w = w[0], own_next = next_v[0]
    cdef Py_ssize_t j
    for j in range(count):
        value = row[j] - (own_v * w[j] + own_w * v[j])
        row[j] = value
        total += value * next_v[j]
        product[j] += own_next * value
    return total - own_next * row[0]


cdef inline void _tridiagonalise(double* a, Py_ssize_t width, double* cross, Py_ssize_t size,
                                 double* beside, double* scratch) noexcept nogil:
    """Householder's reduction of a's upper triangle, which also turns the `size` rows of cross.

    Each step's update of the matrix and the next step's product with it share one pass.
    """
    cdef double* v = scratch
    cdef double* w = scratch + width
    cdef double* product = scratch + 2 * width
    cdef double* row
    cdef double half
    cdef Py_ssize_t k, i, rest
    for i in range(width):
        v[i] = w[i] = 0.0
    for k in range(width):
        row, rest = a + k * width, width - k - 1
        for i in range(k, width):
            row[i] -= v[k] * w[i] + w[k] * v[i]
            product[i] = 0.0
        if not rest:
            break
        beside[k + 1] = _mirror(row + k + 1, rest)
        for i in range(k + 1, width):
            half = _update_row(a + i * width + i, v + i, w + i, row + i, product + i, width - i)
            product[i] += half
        half = dot(product + k + 1, row + k + 1, rest) / 2
        for i in range(k + 1, width):
            v[i], w[i] = row[i], product[i] - half * row[i]
        for i in range(size):
            half = dot(cross + i * width + k + 1, v + k + 1, rest)
            subtract(cross + i * width + k + 1, half, v + k + 1, rest)


cdef inline void _whiten(const double* a, const double* beside, Py_ssize_t width,
                         const double* cross, Py_ssize_t size, const double* g, unaliased z,
                         unaliased products, unaliased log_det) noexcept nogil:
    """With I + g T = L D L', take g (L⁻¹ c)' D⁻¹ (L⁻¹ c) off the products, and add up log D."""
    cdef double weight[LANES]
    cdef double ratio[LANES]
    cdef double det[LANES]
    cdef double pivot
    cdef Py_ssize_t k, i, j, lane
    for lane in range(LANES):
        weight[lane], det[lane], log_det[lane] = 0.0, 1.0, 0.0
    for i in range(size * LANES):
        z[i] = 0.0
    for k in range(width):
        for lane in range(LANES):
            ratio[lane] = weight[lane] * beside[k]
            # A pivot is at least 1, but for rounding.
            pivot = max(1.0 + g[lane] * (a[k * width + k] - ratio[lane] * beside[k]), 0.5)
            weight[lane] = g[lane] / pivot
            det[lane] *= pivot
        for i in range(size):
            for lane in range(LANES):
                z[i * LANES + lane] = cross[i * width + k] - ratio[lane] * z[i * LANES + lane]
            for j in range(i + 1):
                for lane in range(LANES):
                    products[(j * size + i) * LANES + lane] -= (
                        weight[lane] * z[i * LANES + lane] * z[j * LANES + lane])
        if (k + 1) % PIVOTS_TO_A_LOG == 0 or k + 1 == width:
            for lane in range(LANES):
                log_det[lane] += log(det[lane])
                det[lane] = 1.0


cdef inline void _eliminate(double* products, Py_ssize_t size, const double* along,
                            unaliased parts) noexcept nogil:
    """Cholesky's steps on the whitened products, for the last three of a node's four parts."""
    cdef double pivot[LANES]
    cdef double reach[LANES]
    cdef double factor[LANES]
    cdef double* row
    cdef Py_ssize_t k, i, j, lane
    for lane in range(LANES):
        parts[lane] = parts[LANES + lane] = 0.0
    for k in range(size):
        row = products + k * size * LANES
        for lane in range(LANES):
            pivot[lane] = max(row[k * LANES + lane], 1e-17)
            reach[lane] = pivot[lane] * along[k]
        if k == size - 1:
            break
        for i in range(k + 1, size):
            for lane in range(LANES):
                reach[lane] += row[i * LANES + lane] * along[i]
                factor[lane] = row[i * LANES + lane] / pivot[lane]
            for j in range(i, size):
                for lane in range(LANES):
                    products[(i * size + j) * LANES + lane] -= factor[lane] * row[j * LANES + lane]
        for lane in range(LANES):
            parts[lane] += log(pivot[lane])
            parts[LANES + lane] += reach[lane] * reach[lane] / pivot[lane]
    for lane in range(LANES):
        parts[2 * LANES + lane] = reach[lane] * along[size - 1]


cdef inline Py_ssize_t scratch_for(Py_ssize_t width, Py_ssize_t size) noexcept nogil:
    return width * (width + size + 4) + 1 + size * (size + 1) * LANES


cdef inline void profile_of(const double* gram, Py_ssize_t order, Py_ssize_t last,
                            Py_ssize_t width, const double* along, Py_ssize_t size,
                            const double* g, Py_ssize_t count, bint is_tridiagonal,
                            double* scratch, double* out, Py_ssize_t stride) noexcept nogil:
    """The four parts of `profiles.profile`, `stride` apart in out.

    The rows of gram are `order` apart, and its `size` last columns begin at `last`.
    """
    cdef double lanes[LANES]
    cdef double parts[4 * LANES]
    cdef double* a = scratch
    cdef double* cross = a + width * width
    cdef double* beside = cross + size * width
    cdef double* z = beside + 4 * width + 1
    cdef double* products = z + size * LANES
    cdef Py_ssize_t i, j, lane, first = 0
    for i in range(width):
        for j in range(i, width):
            a[i * width + j] = gram[i * order + j]
        for j in range(size):
            cross[j * width + i] = gram[i * order + last + j]
    beside[0] = 0.0
    if is_tridiagonal:
        for i in range(1, width):
            beside[i] = a[(i - 1) * width + i]
    else:
        _tridiagonalise(a, width, cross, size, beside, beside + width + 1)
    while first < count:
        for lane in range(LANES):
            lanes[lane] = g[min(first + lane, count - 1)]
        for i in range(size):
            for j in range(i, size):
                for lane in range(LANES):
                    products[(i * size + j) * LANES + lane] = gram[(last + i) * order + last + j]
        _whiten(a, beside, width, cross, size, lanes, z, products, parts)
        _eliminate(products, size, along, parts + LANES)
        for i in range(4):
            for lane in range(min(<Py_ssize_t>LANES, count - first)):
                out[i * stride + first + lane] = parts[i * LANES + lane]
        first += LANES
