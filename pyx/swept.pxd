# Least squares for a model that changes by one column at a time, from the Gram matrix G.
#
# With M the model's columns, the state is H = inv(G[M, M]), the estimates H G[M, y], and each other
# column's residual sum of squares and residual product with y. A move reads one row of G for each
# column of the model, however many rows the data have. G squares the condition number, so the state
# checks its own digits, and clears `trusted` when it can no longer vouch for them.

from libc.math cimport fabs
from libc.string cimport memcpy, memset

from dispatch cimport unaliased
from householder cimport subtract, triangularise


cdef extern from *:
    """
    #define LINDLEY_LEAST_SQUARE 1e-7
    """
    # Columns have length 1, so a residual sum of squares below this has lost half of its digits.
    const double LEAST_SQUARE "LINDLEY_LEAST_SQUARE"


cdef struct Swept:
    # `root` is stored by columns, with y last. `stride` and `slots` are multiples of 8.
    Py_ssize_t rows, columns, stride, slots
    const double* root
    const double* floor
    # Rows of G, which are computed on first use unless all were given. -1 marks a missing one.
    double* gram
    int* row_of
    int* column_at
    Py_ssize_t capacity, next_row
    # By slot: the model's columns, H, and the estimates.
    Py_ssize_t rank
    int* column_in
    double* inverse
    double* estimate
    # By column. Those in the model have the square 1, which keeps them clear of every threshold.
    double* squares
    double* products
    const double* first_squares
    double* is_spanned   # 1 while a square that proved to be exactly 0 stays below LEAST_SQUARE
    double explained
    bint trusted, has_drifted, reads_backwards
    # The terms of several columns: their first columns, their widths, and one after the other the
    # square matrices of their residuals' products.
    Py_ssize_t n_wide, block_values
    const int* wide_first
    const int* wide_width
    double* blocks
    const double* first_blocks
    # Scratch.
    double* weights
    double* combined
    double* vector
    double* small
    int* pivots


cdef inline void combine(const double* t, Py_ssize_t stride, Py_ssize_t rows, const double* v,
                         Py_ssize_t count, unaliased out) noexcept nogil:
    """out = v' t"""
    cdef Py_ssize_t i = 0, j
    memset(out, 0, count * sizeof(double))
    while i + 4 <= rows:
        for j in range(count):
            out[j] += ((v[i] * t[i * stride + j] + v[i + 1] * t[(i + 1) * stride + j])
                       + (v[i + 2] * t[(i + 2) * stride + j] + v[i + 3] * t[(i + 3) * stride + j]))
        i += 4
    while i < rows:
        for j in range(count):
            out[j] += v[i] * t[i * stride + j]
        i += 1


cdef inline double _product(const double* a, const double* b, Py_ssize_t count) noexcept nogil:
    """a'b, summed in 32 lanes, as this module may not reorder a sum by itself."""
    cdef double lanes[32]
    cdef double total = 0.0
    cdef Py_ssize_t i = 0, j
    for j in range(32):
        lanes[j] = 0.0
    while i + 32 <= count:
        for j in range(32):
            lanes[j] += a[i + j] * b[i + j]
        i += 32
    for j in range(count - i):
        lanes[j] += a[i + j] * b[i + j]
    for j in range(8):
        total += (lanes[j] + lanes[j + 8]) + (lanes[j + 16] + lanes[j + 24])
    return total


cdef inline bint _is_in(const Swept* s, int column) noexcept nogil:
    cdef Py_ssize_t slot
    for slot in range(s.rank):
        if s.column_in[slot] == column:
            return True
    return False


cdef inline const double* _gram_row(Swept* s, Py_ssize_t column) noexcept nogil:
    """A row of G. A new one replaces the oldest that the model does not need."""
    cdef Py_ssize_t j, row = s.row_of[column]
    if row < 0:
        row = s.next_row
        while _is_in(s, s.column_at[row]):
            row = (row + 1) % s.capacity
        if s.column_at[row] >= 0:
            s.row_of[s.column_at[row]] = -1
        s.column_at[row], s.row_of[column] = <int>column, <int>row
        s.next_row = (row + 1) % s.capacity
        for j in range(s.columns + 1):
            s.gram[row * s.stride + j] = _product(s.root + j * s.rows, s.root + column * s.rows,
                                                  s.rows)
    return s.gram + row * s.stride


cdef inline const double* _slot_row(const Swept* s, Py_ssize_t slot) noexcept nogil:
    return s.gram + s.row_of[s.column_in[slot]] * s.stride


cdef inline void regress(Swept* s, Py_ssize_t column) noexcept nogil:
    """Set `weights` to minus a column's coefficients on the model: -H G[M, column]."""
    cdef Py_ssize_t slot
    for slot in range(s.rank):
        s.vector[slot] = -_slot_row(s, slot)[column]
    combine(s.inverse, s.slots, s.rank, s.vector, (s.rank + 8) & ~7, s.weights)


cdef inline void _combine_rows(Swept* s, unaliased out) noexcept nogil:
    """out = weights' G[M, :], the products of one combination of the model with every column."""
    cdef const double* w = s.weights
    cdef const double* a
    cdef const double* b
    cdef const double* c
    cdef const double* d
    cdef Py_ssize_t group, slot, j, groups = s.rank // 4
    memset(out, 0, s.stride * sizeof(double))
    # The rows that were read last are the ones that the cache still has.
    s.reads_backwards = not s.reads_backwards
    for group in range(groups):
        slot = 4 * (groups - 1 - group if s.reads_backwards else group)
        a, b = _slot_row(s, slot), _slot_row(s, slot + 1)
        c, d = _slot_row(s, slot + 2), _slot_row(s, slot + 3)
        for j in range(s.stride):
            out[j] += ((w[slot] * a[j] + w[slot + 1] * b[j])
                       + (w[slot + 2] * c[j] + w[slot + 3] * d[j]))
    for slot in range(4 * groups, s.rank):
        subtract(out, -w[slot], _slot_row(s, slot), s.stride)


cdef inline void _take_out(const double* u, double scale, double along_y, Py_ssize_t count,
                           unaliased squares, unaliased products) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        squares[j] -= scale * u[j] * u[j]
        products[j] -= along_y * u[j]


cdef inline void _sweep(Swept* s, double scale) noexcept nogil:
    """The direction X w joins the span if `scale` is 1 / |X w|², and leaves it if minus that.

    With u = w'G: H += scale w w', and the residuals' products lose scale u u'.
    """
    cdef double along_y = scale * s.combined[s.columns]
    cdef double* block = s.blocks
    cdef const double* u
    cdef Py_ssize_t slot, term, i, padded = (s.rank + 7) & ~7
    _take_out(s.combined, scale, along_y, s.stride, s.squares, s.products)
    s.explained += along_y * s.combined[s.columns]
    subtract(s.estimate, -along_y, s.weights, padded)
    for slot in range(s.rank):
        subtract(s.inverse + slot * s.slots, -scale * s.weights[slot], s.weights, padded)
    for term in range(s.n_wide):
        u = s.combined + s.wide_first[term]
        for i in range(s.wide_width[term]):
            subtract(block, scale * u[i], u, i + 1)
            block += s.wide_width[term]


cdef inline void sweep_in(Swept* s, Py_ssize_t column) noexcept nogil:
    """Add a column whose square is above LEAST_SQUARE, in the next slot."""
    cdef double square
    _gram_row(s, column)
    regress(s, column)
    s.weights[s.rank], s.column_in[s.rank] = 1.0, <int>column
    s.rank += 1
    _combine_rows(s, s.combined)
    square = s.combined[column]
    # The same number has now been reached in two ways.
    s.has_drifted |= not fabs(square - s.squares[column]) < 1e-6 * square
    _sweep(s, 1.0 / square)
    s.squares[column], s.products[column] = 1.0, 0.0


cdef inline void sweep_out(Swept* s, Py_ssize_t slot) noexcept nogil:
    """Drop the column in a slot, and move the last into its place. H stays 0 beyond the rank."""
    cdef Py_ssize_t i, last = s.rank - 1, column = s.column_in[slot]
    cdef Py_ssize_t row_bytes = ((s.rank + 7) & ~7) * sizeof(double)
    cdef double* h = s.inverse
    cdef double square = 1.0 / h[slot * s.slots + slot]
    memcpy(s.weights, h + slot * s.slots, row_bytes)
    _combine_rows(s, s.combined)
    _sweep(s, -square)
    s.squares[column], s.products[column] = square, square * s.combined[s.columns]
    if slot != last:
        memcpy(h + slot * s.slots, h + last * s.slots, row_bytes)
    memset(h + last * s.slots, 0, row_bytes)
    for i in range(last):
        h[i * s.slots + slot] = h[i * s.slots + last]
        h[i * s.slots + last] = 0.0
    s.estimate[slot], s.column_in[slot] = s.estimate[last], s.column_in[last]
    s.estimate[last] = 0.0
    s.rank = last


cdef inline void empty(Swept* s) noexcept nogil:
    """Go back to the model that has no columns, which clears all rounding."""
    cdef Py_ssize_t slot
    for slot in range(s.rank):
        memset(s.inverse + slot * s.slots, 0, ((s.rank + 7) & ~7) * sizeof(double))
    memset(s.estimate, 0, s.slots * sizeof(double))
    s.rank, s.explained, s.has_drifted, s.reads_backwards = 0, 0.0, False, False
    memset(s.is_spanned, 0, s.stride * sizeof(double))
    memcpy(s.blocks, s.first_blocks, s.block_values * sizeof(double))
    memcpy(s.squares, s.first_squares, s.stride * sizeof(double))
    memcpy(s.products, _gram_row(s, s.columns), s.stride * sizeof(double))


cdef inline bint _proves_spanned(Swept* s, Py_ssize_t column) noexcept nogil:
    """Whether the root shows that the columns with a part in `weights` span this one."""
    cdef Py_ssize_t slot, source, width = 0
    cdef double* floor = s.vector
    for slot in range(s.rank + 1):
        if slot == s.rank or fabs(s.weights[slot]) > 1e-7:
            source = column if slot == s.rank else s.column_in[slot]
            memcpy(s.small + width * s.rows, s.root + source * s.rows, s.rows * sizeof(double))
            floor[width] = s.floor[source]
            width += 1
    return triangularise(s.small, s.rows, s.rows, width, width, floor, s.pivots) < width


cdef inline void refine(Swept* s, Py_ssize_t column) noexcept nogil:
    """G cannot tell a tiny residual from none, so form that residual from the root."""
    cdef double* residual = s.small
    cdef double square
    cdef Py_ssize_t slot
    regress(s, column)
    memcpy(residual, s.root + column * s.rows, s.rows * sizeof(double))
    for slot in range(s.rank):
        if fabs(s.weights[slot]) > 1e-14:
            subtract(residual, -s.weights[slot], s.root + s.column_in[slot] * s.rows, s.rows)
    square = _product(residual, residual, s.rows)
    if square > max(s.floor[column] * s.floor[column], 1e-14):
        s.squares[column] = square
        s.products[column] = _product(residual, s.root + s.columns * s.rows, s.rows)
        return
    if square > s.floor[column] * s.floor[column]:
        # The rounding in `weights` could account for so little.
        s.trusted &= _proves_spanned(s, column)
    s.squares[column], s.is_spanned[column] = 0.0, 1.0


cdef inline void check_digits(Swept* s) noexcept nogil:
    """Refine the tiny squares. Give up on a model that is nearly exact or nearly dependent."""
    cdef double* squares = s.squares
    cdef double* is_spanned = s.is_spanned
    cdef Py_ssize_t j, changed = 0, columns = s.columns
    s.trusted &= squares[columns] > LEAST_SQUARE
    for j in range(s.rank):
        s.trusted &= 0.0 < s.inverse[j * s.slots + j] < 10.0 / LEAST_SQUARE
    for j in range(columns):
        changed += (squares[j] <= LEAST_SQUARE) != (is_spanned[j] > 0.0)
    if changed and s.trusted:
        for j in range(columns):
            if squares[j] > LEAST_SQUARE:
                is_spanned[j] = 0.0
            elif not is_spanned[j]:
                refine(s, j)
    for j in range(columns):
        squares[j] *= 1.0 - is_spanned[j]


cdef inline double _quadratic(Swept* s, Py_ssize_t width, double least) noexcept nogil:
    """v' inv(A) v by elimination, where `small` has A's lower triangle and then the row v.

    A pivot below `least` clears `trusted`.
    """
    cdef double* a = s.small
    cdef double* column = s.vector
    cdef double total = 0.0, inverse
    cdef Py_ssize_t i, j
    for j in range(width):
        if not a[j * width + j] > least:
            s.trusted = False
            return 0.0
        inverse = 1.0 / a[j * width + j]
        for i in range(j + 1, width + 1):
            column[i] = a[i * width + j]
        for i in range(j + 1, width + 1):
            subtract(a + i * width + j + 1, inverse * column[i], column + j + 1,
                     min(i, width - 1) - j)
        total += inverse * column[width] * column[width]
    return total


cdef inline double gain_of_block(Swept* s, Py_ssize_t first, Py_ssize_t width,
                                 const double* block) noexcept nogil:
    """What some columns would explain: r' inv(block) r, where r has their products with y."""
    cdef double least = LEAST_SQUARE
    cdef Py_ssize_t j
    for j in range(first, first + width):
        least = max(least, s.floor[j] * s.floor[j])
    memcpy(s.small, block, width * width * sizeof(double))
    memcpy(s.small + width * width, s.products + first, width * sizeof(double))
    return _quadratic(s, width, least)


cdef inline double loss_of_slots(Swept* s, const int* slots, Py_ssize_t width) noexcept nogil:
    """What dropping some slots would lose: b' inv(H[slots, slots]) b, for their estimates b."""
    cdef Py_ssize_t i, j
    for i in range(width):
        for j in range(i + 1):
            s.small[i * width + j] = s.inverse[slots[i] * s.slots + slots[j]]
        s.small[width * width + i] = s.estimate[slots[i]]
    return _quadratic(s, width, 0.0)
