# Branch-free exp and log, so that the loops that call them vectorise.
# make_coefficients.py prints the polynomials. Results are within 2 ulp.

from libc.stdint cimport uint64_t
from libc.string cimport memcpy


cdef inline uint64_t bits_of(double x) noexcept nogil:
    cdef uint64_t bits
    memcpy(&bits, &x, 8)
    return bits


cdef inline double from_bits(uint64_t bits) noexcept nogil:
    cdef double x
    memcpy(&x, &bits, 8)
    return x


cdef inline double _reduced_expm1(double x, double* power) noexcept nogil:
    """Split exp(x) into power * (1 + result), with power a power of two."""
    # Adding 1.5 * 2^52 rounds to an integer and leaves it in the low bits.
    cdef double shifted = x * 1.4426950408889634 + 6755399441055744.0
    cdef double k = shifted - 6755399441055744.0
    # r = x - k log 2, with log 2 in two parts so that the first product is exact.
    cdef double r = (x - k * 0.6931471803691238) - k * 1.9082149292705877e-10
    cdef double r2 = r * r
    cdef double even = 2.0914679376583935e-09 * r2 + 2.7557273661348637e-07
    cdef double odd = 2.510520637395701e-08 * r2 + 2.7557255425746435e-06
    even = even * r2 + 2.4801587325533363e-05
    odd = odd * r2 + 0.00019841269874800493
    even = even * r2 + 0.0013888888888883752
    odd = odd * r2 + 0.008333333333326141
    even = even * r2 + 0.04166666666666667
    odd = odd * r2 + 0.1666666666666667
    even = even * r2 + 0.5
    power[0] = from_bits((bits_of(shifted) + 1023) << 52)
    return r + r2 * (even + r * odd)


cdef inline double vexp(double x) noexcept nogil:
    """exp(x) for x <= 709; 0 below -708, where the result would be subnormal."""
    cdef double power
    cdef double reduced = _reduced_expm1(x, &power)
    return 0.0 if x < -708.0 else power + power * reduced


cdef inline double vexpm1(double x) noexcept nogil:
    """exp(x) - 1 for x <= 709."""
    cdef double power
    cdef double reduced = _reduced_expm1(x, &power)
    return -1.0 if x < -708.0 else (power - 1.0) + power * reduced


cdef inline uint64_t _exponent_field(double x) noexcept nogil:
    """The biased exponent k + 1023 for which x / 2^k is in [sqrt(1/2), sqrt(2))."""
    # The constant is bits_of(1) - bits_of(sqrt(1/2)), which carries into the exponent from sqrt(2).
    return (bits_of(x) + <uint64_t>0x00095f619980c433) >> 52


cdef inline double _reduced_log(double f, uint64_t field) noexcept nogil:
    """log(2^k (1 + f)), where field is k + 1023."""
    # Put in the low bits of 2^52, field becomes a float; then take off 2^52 + 1023.
    cdef double k = from_bits(field | <uint64_t>0x4330000000000000) - 4503599627371519.0
    cdef double s = f / (2.0 + f)
    cdef double z = s * s
    cdef double z2 = z * z
    cdef double even = 0.14616449685043406 * z2 + 0.18182889125261723
    cdef double odd = 0.15331721600556042 * z2 + 0.2222221113479508
    even = even * z2 + 0.28571428625975487
    odd = odd * z2 + 0.39999999999899505
    even = even * z2 + 0.666666666666667
    return k * 0.6931471805599453 + (f - s * (f - z * (even + z * odd)))


cdef inline double vlog(double x) noexcept nogil:
    """log(x) for x from 1e-307 to 1e307."""
    cdef uint64_t field = _exponent_field(x)
    return _reduced_log(x * from_bits((2046 - field) << 52) - 1.0, field)


cdef inline double vlog1p(double x) noexcept nogil:
    """log(1 + x) for x above -1, up to 1e307."""
    cdef uint64_t field = _exponent_field(1.0 + x)
    cdef double inverse = from_bits((2046 - field) << 52)
    return _reduced_log(x * inverse + (inverse - 1.0), field)
