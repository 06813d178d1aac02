cimport cython

cdef extern from *:
    """
    #ifdef __SSE2__
    #include <emmintrin.h>
    #define store_past_cache(to, from) _mm_stream_si128((__m128i*)(to), _mm_loadu_si128((__m128i*)(from)))
    #define finish_stores _mm_sfence
    #else
    #define store_past_cache(to, from) memcpy((void*)(to), (void*)(from), 16)
    #define finish_stores()
    #endif
    #define prefetch(address) __builtin_prefetch((void*)(address), 0, 2)
    """
    void store_past_cache(size_t to, size_t source) noexcept nogil
    void finish_stores() noexcept nogil
    void prefetch(size_t address) noexcept nogil

cdef int _threads
cdef double _alone_until

@cython.locals(line=size_t, part=size_t, done=size_t)
cdef size_t copy_past_cache(size_t destination, size_t source, size_t nbytes) noexcept nogil
@cython.locals(done=size_t)
cdef void copy_piece(size_t destination, size_t source, size_t nbytes, bint skips_cache) noexcept nogil
@cython.locals(piece=Py_ssize_t, pieces=Py_ssize_t, start=size_t, size=size_t, started=double, ended=double)
cpdef int copy(size_t destination, size_t source, size_t nbytes, bint skips_cache) except -1
