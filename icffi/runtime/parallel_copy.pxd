cimport cython

cdef extern from *:
    """
    #include <linux/futex.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    #ifdef __SSE2__
    #include <emmintrin.h>
    #define store_past_cache(to, from) _mm_stream_si128((__m128i*)(to), _mm_loadu_si128((__m128i*)(from)))
    #define finish_stores _mm_sfence
    #define relax _mm_pause
    #else
    #define store_past_cache(to, from) memcpy((void*)(to), (void*)(from), 16)
    #define finish_stores()
    #define relax()
    #endif
    #define prefetch(address) __builtin_prefetch((void*)(address), 0, 2)
    #define atomic_get(word) __atomic_load_n(word, __ATOMIC_SEQ_CST)
    #define atomic_set(word, value) __atomic_store_n(word, value, __ATOMIC_SEQ_CST)
    #define sleep_while(word, value) syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, 0, 0, 0)
    #define wake_all(word) syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX, 0, 0, 0)
    """
    void store_past_cache(size_t to, size_t source) noexcept nogil
    void finish_stores() noexcept nogil
    void relax() noexcept nogil
    void prefetch(size_t address) noexcept nogil
    int atomic_get(int* word) noexcept nogil
    void atomic_set(int* word, int value) noexcept nogil
    bint atomic_swap "__sync_bool_compare_and_swap"(int* word, int old, int new) noexcept nogil
    void sleep_while(int* word, int value) noexcept nogil
    void wake_all(int* word) noexcept nogil

cdef extern from "<pthread.h>" nogil:
    ctypedef unsigned long pthread_t
    int pthread_create(pthread_t*, void*, void* (*)(void*) noexcept nogil, void*)
    int sched_yield()

cpdef enum Way:
    PLAINLY
    PAST_CACHE  # for data that the device reads next
    THEN_POISON  # overwrites the source with POISON, while that is in the cache

cdef enum:
    POISON = 0xFF  # NaN as a float, -1 as an integer
    MOST_THREADS = 8
    IDLE = 0
    READY = 1
    TAKEN = 2

cdef struct Piece:
    int state
    Way way
    size_t destination, source, nbytes
    char own_cache_lines[96]

ctypedef Piece* PiecePointer

cdef Piece _pieces[MOST_THREADS]
cdef int _threads, _is_in_use, _has_sleepers

@cython.locals(line=size_t, part=size_t, done=size_t)
cdef size_t copy_past_cache(size_t destination, size_t source, size_t nbytes) noexcept nogil
@cython.locals(done=size_t)
cdef void copy_alone(size_t destination, size_t source, size_t nbytes, Way way) noexcept nogil
cdef bint take(Piece* piece) noexcept nogil
@cython.locals(piece=PiecePointer, idle_since=double, turn=int)
cdef void* help_forever(void* argument) noexcept nogil
@cython.locals(helper=pthread_t, cores=int)
cdef int start_helpers() except -1
@cython.locals(index=int, piece=PiecePointer, start=size_t, size=size_t, turn=size_t)
cdef void copy_together(size_t destination, size_t source, size_t nbytes, Way way) noexcept nogil
cpdef int copy(size_t destination, size_t source, size_t nbytes, Way way=*) except -1
