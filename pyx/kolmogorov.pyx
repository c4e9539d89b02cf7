"""Kolmogorov's exponential bound, and the resampling that checks it."""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport uint64_t

from dispatch cimport dispatched, unaliased

cdef extern from *:
    """
    #include <stdint.h>
    #ifdef __SIZEOF_INT128__
    static inline uint64_t lindley_next_digit(uint64_t* word, uint64_t base) {
        __uint128_t product = (__uint128_t)*word * base;
        *word = (uint64_t)product;
        return (uint64_t)(product >> 64);
    }
    #else
    static inline uint64_t lindley_next_digit(uint64_t* word, uint64_t base) {
        uint64_t digit = ((*word >> 32) * base + ((*word & 0xffffffffu) * base >> 32)) >> 32;
        *word *= base;
        return digit;
    }
    #endif
    """
    # Reads word / 2^64 as a fraction, and takes off its first digit in a base below 2^32.
    uint64_t next_digit "lindley_next_digit"(uint64_t* word, uint64_t base) noexcept nogil


# The first two members of NumPy's bitgen_t.
cdef struct Bits:
    void* state
    uint64_t (*next_word)(void* state) noexcept nogil


cdef inline double _log_bound(double t, double n, double variance, double bound) noexcept nogil:
    cdef double reach = t / variance * bound
    cdef double near = -0.5 * n * (t / variance * t) * (1.0 - 0.5 * reach)
    return 0.0 if t == 0.0 else near if reach <= 1.0 else -0.25 * n * (t / bound)


cdef dispatched _log_bounds(const double* t, Py_ssize_t count, double n, double variance,
                            double bound, unaliased out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = _log_bound(t[i], n, variance, bound)


def log_bound(double deviation, double n, double variance, double bound):
    """The log of the bound on P(mean > deviation)."""
    return _log_bound(deviation, n, variance, bound)


def log_bounds(const double[:] deviation, const double[:] n, const double[:] variance,
               const double[:] bound, double[::1] out):
    """Fill out with `log_bound` for each set of arguments."""
    cdef Py_ssize_t i, count = out.shape[0]
    if not deviation.shape[0] == n.shape[0] == variance.shape[0] == bound.shape[0] == count:
        raise ValueError("deviation, n, variance, bound and out must have one length")
    cdef bint are_shared = n.strides[0] == variance.strides[0] == bound.strides[0] == 0
    with nogil:
        if count and are_shared and deviation.strides[0] == sizeof(double):
            _log_bounds(&deviation[0], count, n[0], variance[0], bound[0], &out[0])
        else:
            for i in range(count):
                out[i] = _log_bound(deviation[i], n[i], variance[i], bound[i])


cdef inline uint64_t _fair_word(Bits* bits, uint64_t outcomes, uint64_t surplus) noexcept nogil:
    """A word whose leading digits are exactly uniform: Lemire's rejection, for all at once."""
    cdef uint64_t word = bits.next_word(bits.state)
    while word * outcomes < surplus:
        word = bits.next_word(bits.state)
    return word


cdef void _sample_sums(Bits* bits, const double* values, uint64_t size, Py_ssize_t n,
                       Py_ssize_t fours, double* out) noexcept nogil:
    """Each random word gives several draws: its leading digits in base `size`."""
    cdef uint64_t outcomes = size, surplus, w0, w1, w2, w3
    cdef double s0, s1, s2, s3
    cdef Py_ssize_t group, left, _, digits = 1
    # Up to 2^60 outcomes a word, at most one word in 16 is rejected.
    while digits < 60 and outcomes <= (<uint64_t>1 << 60) // size:
        outcomes *= size
        digits += 1
    surplus = (0 - outcomes) % outcomes
    # Four samples at a time, so that one's multiplications need not wait for each other.
    for group in range(fours):
        s0 = s1 = s2 = s3 = 0.0
        left = n
        while left > 0:
            w0 = _fair_word(bits, outcomes, surplus)
            w1 = _fair_word(bits, outcomes, surplus)
            w2 = _fair_word(bits, outcomes, surplus)
            w3 = _fair_word(bits, outcomes, surplus)
            for _ in range(min(digits, left)):
                s0 += values[next_digit(&w0, size)]
                s1 += values[next_digit(&w1, size)]
                s2 += values[next_digit(&w2, size)]
                s3 += values[next_digit(&w3, size)]
            left -= digits
        out[4 * group], out[4 * group + 1] = s0, s1
        out[4 * group + 2], out[4 * group + 3] = s2, s3


def sample_sums(bit_generator, const double[::1] values, Py_ssize_t n, double[::1] out):
    """Fill out, whose length is a multiple of 4, with sums of n draws from values.

    No other thread may be using the bit generator.
    """
    cdef Bits* bits = <Bits*>PyCapsule_GetPointer(bit_generator.capsule, "BitGenerator")
    # From shape, which is signed, gcc would take two multiplications for each digit.
    cdef uint64_t size = values.size
    if not 0 < size < <uint64_t>1 << 32:
        raise ValueError("values must have from 1 to 2^32 - 1 entries")
    if n < 0 or out.shape[0] % 4:
        raise ValueError("n cannot be negative, and the length of out must be a multiple of 4")
    if out.shape[0]:
        with nogil:
            _sample_sums(bits, &values[0], size, n, out.shape[0] // 4, &out[0])
