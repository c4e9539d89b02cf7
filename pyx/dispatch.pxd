# Run-time CPU dispatch. A function that returns `dispatched` is a void function that is
# compiled once per instruction set, with everything that it calls inlined.

cdef extern from *:
    """
    #if defined(LINDLEY_BASELINE) || !defined(__x86_64__) || !defined(__GLIBC__)
    #define LINDLEY_CLONES
    #elif defined(__clang__)
    #define LINDLEY_CLONES __attribute__((target_clones("default", "avx2", "avx512f")))
    #elif __GNUC__ >= 12
    #define LINDLEY_CLONES __attribute__((flatten, \\
        target_clones("default", "arch=x86-64-v3", "arch=x86-64-v4")))
    #else
    #define LINDLEY_CLONES __attribute__((flatten, target_clones("default", "avx2", "avx512f")))
    #endif
    #define lindley_dispatched LINDLEY_CLONES void
    typedef double* __restrict lindley_unaliased;
    """
    ctypedef void dispatched "lindley_dispatched"
    # A pointer whose target no other argument reaches, which spares a loop its overlap checks.
    ctypedef double* unaliased "lindley_unaliased"


cdef inline double* aligned(void* memory) noexcept nogil:
    """The first address from here on that starts a cache line. It is at most 63 bytes further."""
    return <double*>(<char*>memory + (-<size_t>memory & 63))
