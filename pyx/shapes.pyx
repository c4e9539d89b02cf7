"""The steps of a collapsed Gibbs sampler over terms' shapes and curves' variances.

`search/shape_conditionals.py` has the likelihood. A slot's law needs its own columns, the linear
ones and y, all whitened by the other slots' curves. A sweep halves the slots again and again, and
whitens each half by the other just once. So it costs about as much as two or three lone steps.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, exp, log
from libc.string cimport memset

from dispatch cimport aligned, dispatched
from schur cimport PANEL, TILE, eliminate
from terms cimport require, require_within
from tridiagonal cimport profile_of, scratch_for

import numpy as np

cdef enum:
    ABSENT, LINEAR, CURVED

cdef enum:
    MOST_LAWS = 50_000
    # The most uniform numbers that a sweep takes for each of its slots.
    _UNIFORMS = 6

UNIFORMS = _UNIFORMS


# A symmetric matrix, in which column j of the whole Gram matrix is at places[j].
cdef struct Gram:
    const double* values
    Py_ssize_t stride
    const int* places


cdef dispatched _reduce(Gram source, const int* places, const double* added, Py_ssize_t order,
                        Py_ssize_t head, double least, double* out, Py_ssize_t stride,
                        bint* is_raised) noexcept nogil:
    """Copy some columns' products, add to the diagonal, and eliminate the first `head`."""
    cdef Py_ssize_t i, j
    cdef const double* row
    for i in range(order):
        row = source.values + places[i] * source.stride
        for j in range(i - i % TILE, order):
            out[i * stride + j] = row[places[j]]
        for j in range(order, stride):
            out[i * stride + j] = 0.0
    memset(out + order * stride, 0, (PANEL - 1) * stride * sizeof(double))
    for i in range(head if added else 0):
        out[i * stride + i] += added[i]
    is_raised[0] = eliminate(out, stride, order, head, least)


cdef dispatched _profile(const double* gram, Py_ssize_t stride, Py_ssize_t width, const double* g,
                         Py_ssize_t count, double* scratch, double* parts) noexcept nogil:
    cdef double along = 1.0
    profile_of(gram, stride, width, width, &along, 1, g, count, False, scratch, parts, count)


cdef inline double _log_sum(const double* logs, Py_ssize_t count) noexcept nogil:
    cdef double top = -INFINITY, total = 0.0
    cdef Py_ssize_t i
    for i in range(count):
        top = max(top, logs[i])
    if top == -INFINITY:
        return top
    for i in range(count):
        total += exp(logs[i] - top)
    return top + log(total)


@cython.final
cdef class _Room:
    """Memory for a matrix, which grows as it is needed."""

    cdef double[::1] memory
    cdef double* values
    cdef Py_ssize_t size, stride

    cdef bint reduce(self, Gram source, const int* places, const double* added, Py_ssize_t order,
                     Py_ssize_t head, double least) except -1:
        cdef bint is_raised
        self.stride = (order + TILE - 1) // TILE * TILE
        if self.size < self.stride * (order + PANEL):
            self.size = self.stride * (self.stride + PANEL)
            self.memory = np.empty(self.size + 8)
            self.values = aligned(&self.memory[0])
        with nogil:
            _reduce(source, places, added, order, head, least, self.values, self.stride, &is_raised)
        return is_raised


@cython.final
cdef class _Part:
    """The slots from `first` to `last` in the sweep's order, whitened by all the others' curves.

    The `gram` is made from that of a `whole` part around it, once a law is wanted.
    """

    cdef _Part whole, half
    cdef Py_ssize_t first, last
    cdef bint is_ready
    cdef Gram gram
    cdef _Room room
    cdef int[::1] places

    def __init__(self, _Part whole, Py_ssize_t n_columns):
        self.whole, self.room = whole, _Room()
        self.places = np.arange(n_columns, dtype=np.intc)

    cdef _Part within(self, Py_ssize_t first, Py_ssize_t last):
        """A part of this one, which takes the place of the last that was asked for."""
        if self.half is None:
            self.half = _Part(self, self.places.shape[0])
        self.half.first, self.half.last, self.half.is_ready = first, last, False
        return self.half


@cython.final
cdef class _Lines:
    cdef const int[::1] columns
    cdef double log_factor


@cython.final
cdef class Law:
    """A slot's three shapes' `log_weights`, and a curve's distribution function on its grid."""

    cdef readonly double[3] log_weights
    cdef readonly bytes cumulative


@cython.final
cdef class Sweeper:
    """The columns of `gram` are the curves', the lines' from `n_smooth` on, and last y.

    Each row of `slots` has a slot's lowest shape, and the start and stop of its curve's columns
    and of its part of the grids. Those are `t` = log g and `log_mass`. `lines_of` takes a byte for
    each slot, which is 1 if it is in. It gives the model's linear columns, and the log of its
    weight over its likelihood. With no linear column, there are `df` degrees of freedom.
    `lost` is the error to raise if rounding leaves a curve no variance.
    """

    cdef const double[:, ::1] gram
    cdef const int[:, ::1] slots
    cdef const double[::1] t, log_mass
    cdef Py_ssize_t n_slots, n_smooth
    cdef double df
    cdef object lines_of, lost
    cdef dict lines, laws
    cdef readonly Py_ssize_t steps
    # Working memory. `order` has the slots, and `is_second` marks the second of each pair in it.
    cdef _Part whole
    cdef _Room room
    cdef int[::1] order, picked
    cdef unsigned char[::1] is_second, flags
    cdef double[::1] g, added, scratch, parts, logs, key
    # The chain that is being moved, where its moves are noted, and its next random number.
    cdef int* state
    cdef double* log_g
    cdef double* log_chances
    cdef double* luck
    cdef const double* uniform

    def __init__(self, const double[:, ::1] gram, Py_ssize_t n_smooth, const int[:, ::1] slots,
                 const double[::1] t, const double[::1] log_mass, double df, lines_of, lost):
        cdef Py_ssize_t place, widest = 0, total = 0, size = gram.shape[0], count = slots.shape[0]
        require(0 <= n_smooth < size == gram.shape[1], "gram must be square, and end with y")
        require(count > 0 and slots.shape[1] == 5, "slots must have rows of five numbers")
        require(t.shape[0] == log_mass.shape[0] > 0, "t and log_mass must have one length")
        self.gram, self.slots, self.t, self.log_mass = gram, slots, t, log_mass
        for place in range(count):
            require(0 <= slots[place, 1] <= slots[place, 2] <= n_smooth
                    and 0 <= slots[place, 3] <= slots[place, 4] <= t.shape[0]
                    and (not self._width(place)) == (slots[place, 3] == slots[place, 4]),
                    "a slot must have some of the smooth columns and of the grids, or neither")
            widest, total = max(widest, self._width(place)), total + self._width(place)
        require(total <= n_smooth, "the slots' columns must not overlap")
        self.n_slots, self.n_smooth, self.df, self.g = count, n_smooth, df, np.exp(t)
        self.lines_of, self.lost, self.lines, self.laws = lines_of, lost, {}, {}
        self.whole, self.room = _Part(None, size), _Room()
        self.whole.gram = Gram(&gram[0, 0], size, &self.whole.places[0])
        self.whole.last, self.whole.is_ready = count, True
        self.order, self.picked = np.empty(count, np.intc), np.empty(size + count, np.intc)
        self.is_second, self.flags = np.zeros((2, count + 1), np.uint8)
        self.added, self.scratch = np.empty(size), np.empty(scratch_for(widest, 1))
        self.parts, self.logs, self.key = np.empty(4 * len(t)), np.empty(len(t)), np.empty(count)

    cdef inline Py_ssize_t _width(self, Py_ssize_t place) noexcept:
        return self.slots[place, 2] - self.slots[place, 1]

    cdef Py_ssize_t _pick_curve(self, Gram gram, int place, Py_ssize_t count) noexcept:
        """Add a curve's columns to the `count` that are picked, and return how many are now."""
        cdef Py_ssize_t j
        for j in range(self._width(place)):
            self.picked[count + j] = gram.places[self.slots[place, 1] + j]
        return count + self._width(place)

    cdef int _whiten(self, _Part part) except -1:
        """W'V⁻¹W = W'W - W'Z (Z'Z + G⁻¹)⁻¹ Z'W, where Z has the curves that the part leaves."""
        if part.is_ready:
            return 0
        self._whiten(part.whole)
        cdef Gram source = part.whole.gram
        cdef Py_ssize_t at, i, j, stride, head = 0, count = 0
        cdef double* rest
        cdef double precision
        cdef int place
        for at in range(part.whole.first, part.whole.last):
            place = self.order[at]
            if self.state[place] == CURVED and not part.first <= at < part.last:
                count, precision = self._pick_curve(source, place, head), exp(-self.log_g[place])
                for j in range(head, count):
                    self.added[j] = precision
                head = count
        part.gram, part.is_ready = source, True
        if not head:
            return 0
        for at in range(part.first, part.last):
            place = self.order[at]
            for j in range(self._width(place)):
                part.places[self.slots[place, 1] + j] = <int>(count - head + j)
            count = self._pick_curve(source, place, count)
        for j in range(self.n_smooth, self.gram.shape[0]):
            part.places[j], self.picked[count] = <int>(count - head), source.places[j]
            count += 1
        if part.room.reduce(source, &self.picked[0], &self.added[0], count, head, 1e-300):
            raise self.lost
        stride = part.room.stride
        rest = part.room.values + head * (stride + 1)
        for i in range(count - head):
            for j in range(i):
                rest[i * stride + j] = rest[j * stride + i]
        part.gram = Gram(rest, stride, &part.places[0])
        return PyErr_CheckSignals()

    cdef _Lines _lines(self, int place, bint is_in):
        """Those of the chain's model, with one slot in or out."""
        cdef Py_ssize_t j
        for j in range(self.n_slots):
            self.flags[j] = is_in if j == place else self.state[j] != ABSENT
        key = PyBytes_FromStringAndSize(<char*>&self.flags[0], self.n_slots)
        cdef _Lines lines = self.lines.get(key)
        if lines is None:
            lines = _Lines()
            lines.columns, lines.log_factor = self.lines_of(key)
            require(lines.columns.shape[0] < self.gram.shape[0] - self.n_smooth, "too many lines")
            for j in range(lines.columns.shape[0]):
                require(self.n_smooth <= lines.columns[j] < self.gram.shape[0], "no such line")
            self.lines[key] = lines
        return lines

    cdef int _weigh(self, Gram gram, int place, int shape, Law law) except -1:
        """Fill in the log weight of ABSENT; or that of LINEAR, and any curve's."""
        cdef _Lines lines = self._lines(place, shape != ABSENT)
        if lines.log_factor == -INFINITY:
            return 0
        cdef Py_ssize_t j, k = lines.columns.shape[0], count = k
        for j in range(k):
            self.picked[j] = gram.places[lines.columns[j]]
        if shape != ABSENT:
            count = self._pick_curve(gram, place, k)
        self.picked[count] = gram.places[self.gram.shape[0] - 1]
        self.room.reduce(gram, &self.picked[0], NULL, count + 1, k, 1e-17)
        cdef Py_ssize_t diagonal = self.room.stride + 1
        cdef double* values = self.room.values
        cdef double shared = lines.log_factor, power = (self.df - k) / 2
        for j in range(k):
            shared -= log(values[j * diagonal])
        if shape >= self.slots[place, 0]:
            law.log_weights[shape] = shared - power * log(max(values[count * diagonal], 1e-17))
        if count == k:
            return 0
        cdef Py_ssize_t start = self.slots[place, 3], length = self.slots[place, 4] - start
        cdef double* logs = &self.logs[0]
        cdef double top = -INFINITY, total = 0.0
        with nogil:
            _profile(values + k * diagonal, self.room.stride, count - k, &self.g[start], length,
                     &self.scratch[0], &self.parts[0])
        for j in range(length):
            logs[j] = (self.log_mass[start + j] - self.parts[j] / 2
                       - power * log(self.parts[3 * length + j]))
            top = max(top, logs[j])
        for j in range(length):
            total += exp(logs[j] - top) if logs[j] > top - 40 else 0.0
            logs[j] = total
        for j in range(length):
            logs[j] /= total
        law.log_weights[<int>CURVED] = shared + top + log(total)
        law.cumulative = PyBytes_FromStringAndSize(<char*>logs, length * sizeof(double))
        return 0

    cdef Law _law(self, _Part around, Py_ssize_t at):
        """A slot's law given the others. Where curves are few, the same others come up often."""
        cdef int other, place = self.order[at]
        for other in range(self.n_slots):
            self.key[other] = (self.log_g[other] if self.state[other] == CURVED
                               else 1000.0 + self.state[other])
        self.key[place] = INFINITY
        key = PyBytes_FromStringAndSize(<char*>&self.key[0], self.n_slots * sizeof(double))
        cdef Law law = self.laws.get(key)
        cdef _Part alone
        self.steps += 1
        if law is None:
            law, alone = Law.__new__(Law), around.within(at, at + 1)
            law.log_weights[:], law.cumulative = [-INFINITY, -INFINITY, -INFINITY], b""
            self._whiten(alone)
            if self.slots[place, 0] == ABSENT:
                self._weigh(alone.gram, place, ABSENT, law)
            self._weigh(alone.gram, place, LINEAR, law)
            if len(self.laws) >= MOST_LAWS:
                self.laws.clear()
            self.laws[key] = law
        return law

    cdef inline double _next(self) noexcept:
        self.uniform += 1
        return self.uniform[-1]

    cdef void _draw(self, int place, Law law, int lowest, double* chances) noexcept:
        """Move a slot to one of its shapes from `lowest` up, and give their chances."""
        cdef double uniform = self._next(), total = _log_sum(&law.log_weights[lowest], 3 - lowest)
        cdef const double* cumulative = <const double*><const char*>law.cumulative
        cdef Py_ssize_t at = 0, last = len(law.cumulative) // sizeof(double) - 1
        cdef int shape
        for shape in range(3):
            chances[shape] = exp(law.log_weights[shape] - total) if shape >= lowest else 0.0
        self.state[place] = (uniform >= chances[0]) + (uniform >= 1 - chances[2])
        if self.state[place] == CURVED:
            uniform = self._next()
            while at < last and cumulative[at] <= uniform:
                at += 1
            self.log_g[place] = self.t[self.slots[place, 3] + at]

    cdef Law _step(self, _Part around, Py_ssize_t at):
        cdef int shape, place = self.order[at]
        cdef Law law = self._law(around, at)
        cdef double chances[3]
        cdef double total = _log_sum(law.log_weights, 3)
        self._draw(place, law, ABSENT, chances)
        for shape in range(3):
            self.log_chances[3 * place + shape] = law.log_weights[shape] - total
            if self.luck:
                self.luck[3 * place + shape] += (shape == self.state[place]) - chances[shape]
        return law

    cdef int _trade(self, _Part pair) except -1:
        """If one of two terms has a higher shape than the other, draw afresh which one that is."""
        cdef const int* places = &self.order[pair.first]
        cdef int side, shape, winner, low = min(self.state[places[0]], self.state[places[1]])
        if (self.state[places[0]] == self.state[places[1]]
                or low < max(self.slots[places[0], 0], self.slots[places[1], 0])):
            return 0
        self.state[places[0]] = self.state[places[1]] = low
        laws = self._law(pair, pair.first), self._law(pair, pair.first + 1)
        cdef double totals[2]
        cdef double chances[3]
        cdef double share
        cdef double* luck
        cdef Law law
        for side in range(2):
            law = laws[side]
            totals[side] = _log_sum(&law.log_weights[low + 1], 2 - low)
        winner = self._next() >= exp(totals[0] - _log_sum(totals, 2))
        self._draw(places[winner], laws[winner], low + 1, chances)
        # Luck is kept apart for a term's own step, and for each side of a trade.
        for side in range(2):
            law, share = laws[side], exp(totals[side] - _log_sum(totals, 2))
            luck = self.luck + 3 * ((1 + side) * self.n_slots + places[side])
            luck[low] -= (side == winner) - share
            for shape in range(low + 1, 3):
                luck[shape] += (side == winner and shape == self.state[places[side]]) - (
                    share * exp(law.log_weights[shape] - totals[side]) if share else 0.0)
        return 0

    cdef int _sweep(self, _Part part) except -1:
        """Step a slot; or two and their trade; or else sweep two parts of about equal width."""
        cdef Py_ssize_t at, middle = 0, before = 0, total = 0, gap, least = 0
        for at in range(part.first, part.last):
            total += 1 + self._width(self.order[at])
        for at in range(part.first + 1, part.last):
            before += 1 + self._width(self.order[at - 1])
            gap = abs(2 * before - total)
            if not self.is_second[at] and (not middle or gap < least):
                middle, least = at, gap
        if middle:
            self._sweep(part.within(part.first, middle))
            return self._sweep(part.within(middle, part.last))
        for at in range(part.first, part.last):
            self._step(part, at)
        return self._trade(part) if part.last - part.first == 2 else 0

    cdef void _pair_off(self, const int[::1] loose, const unsigned char[:, ::1] is_alike) noexcept:
        """Lay the loose slots out in order, with a partner after each that can still find one."""
        cdef Py_ssize_t i, j, choices, at = 0, count = loose.shape[0]
        cdef Py_ssize_t first = <Py_ssize_t>(self._next() * count)
        cdef int place
        # `picked` has each slot's partner, or itself. Whoever chooses first has the most choice.
        for i in range(count):
            self.picked[loose[i]] = -1
        for i in range(count):
            place, choices = loose[(first + i) % count], 0
            if self.picked[place] >= 0:
                continue
            self.picked[place] = place
            for j in range(count):
                if self.picked[loose[j]] < 0 and is_alike[place, loose[j]]:
                    self.order[choices] = loose[j]
                    choices += 1
            if choices:
                self.picked[place] = self.order[<Py_ssize_t>(self._next() * choices)]
                self.picked[self.picked[place]] = place
        for i in range(count):
            place = loose[i]
            if self.picked[place] >= place:
                self.order[at], self.is_second[at] = place, False
                at += 1
            if self.picked[place] > place:
                self.order[at], self.is_second[at] = self.picked[place], True
                at += 1

    cdef _Part _begin(self, int[::1] state, double[::1] log_g, double[:, ::1] log_chances,
                      const int[::1] loose):
        """Take up a chain, and put its `loose` slots first. The result is their part."""
        cdef Py_ssize_t i = 0, place, count = loose.shape[0]
        require(state.shape[0] == log_g.shape[0] == log_chances.shape[0] == self.n_slots
                and log_chances.shape[1] == 3, "a chain must have a row for each slot")
        require_within(state, 3, "state")
        for place in range(self.n_slots):
            if i < count and loose[i] == place:
                self.order[i] = <int>place
                i += 1
            elif count + place - i < self.n_slots:
                self.order[count + place - i] = <int>place
        require(i == count, "the slots must be distinct, and in order")
        self.state, self.log_g, self.log_chances = &state[0], &log_g[0], &log_chances[0, 0]
        return self.whole.within(0, count)

    def step(self, int[::1] state, double[::1] log_g, double[:, ::1] log_chances, int place,
             const double[::1] uniform):
        """Redraw a slot's shape and variance in place, from two uniform numbers. Returns its law.

        The logs of its shapes' probabilities go into `log_chances`.
        """
        require(uniform.shape[0] == 2 and uniform[0] < 1, "a step takes two uniform numbers")
        cdef _Part alone = self._begin(state, log_g, log_chances, np.array([place], np.intc))
        self.uniform, self.luck = &uniform[0], NULL
        return self._step(alone, 0)

    def sweeps(self, int[::1] state, double[::1] log_g, double[:, ::1] log_chances,
               const int[::1] loose, const unsigned char[:, ::1] is_alike,
               const double[:, ::1] uniform):
        """Step the `loose` slots once for each row of `uniform`, and trade some that are alike.

        The result has the state, log g and log chances after each sweep, and its luck (kinds of
        move, slots, shapes): the shapes that it drew, less their probabilities.
        """
        cdef Py_ssize_t sweep, j, count = uniform.shape[0], size = self.n_slots
        require(uniform.shape[1] == _UNIFORMS * loose.shape[0], "uniform has the wrong width")
        require(is_alike.shape[0] == is_alike.shape[1] == size, "is_alike must match the slots")
        for sweep in range(count):
            for j in range(uniform.shape[1]):
                require(0 <= uniform[sweep, j] < 1, "uniform must be in [0, 1)")
        cdef _Part part = self._begin(state, log_g, log_chances, loose)
        results = (np.empty((count, size), np.intc), np.empty((count, size)),
                   np.empty((count, size, 3)), np.zeros((count, 3, size, 3)))
        cdef int[:, ::1] states = results[0]
        cdef double[:, ::1] variances = results[1]
        cdef double[:, :, ::1] chances = results[2]
        cdef double[:, :, :, ::1] luck = results[3]
        for sweep in range(count):
            if loose.shape[0]:
                self.uniform, self.luck = &uniform[sweep, 0], &luck[sweep, 0, 0, 0]
                self._pair_off(loose, is_alike)
                self._sweep(part)
            states[sweep, :] = state
            variances[sweep, :] = log_g
            chances[sweep, :, :] = log_chances
        return results
