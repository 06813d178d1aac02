cimport cython

# Every driver function that icffi calls by its address takes at most five integers or pointers.
ctypedef int (*DriverFunction)(size_t, size_t, size_t, size_t, size_t) noexcept nogil

cdef struct Queries:
    DriverFunction get_context, capture_status, pointer_attributes
    DriverFunction primary_state, retain_primary, release_primary

cdef enum:
    MOST_DEVICES = 64
    CONTEXT_ATTRIBUTE = 1
    MEMORY_TYPE_ATTRIBUTE = 2

cdef Queries _driver
cdef bint _has_looked
cdef int _started_in
cdef size_t _primary_contexts[MOST_DEVICES]

cdef DriverFunction find(library, str name) except? NULL
cdef bint has_driver() except -1
cdef int note_started() except -1
cpdef bint is_forked() noexcept
cdef int refuse_after_fork() except -1
@cython.locals(context=size_t)
cdef size_t current_context() noexcept nogil
@cython.locals(status=int)
cdef bint is_capturing(size_t stream) noexcept
@cython.locals(answer=size_t)
cdef size_t pointer_attribute(size_t address, int attribute) except? 0
cdef bint is_page_locked(size_t address) except -1
@cython.locals(flags=int, is_active=int, context=size_t)
cdef bint is_foreign(size_t context, int device) noexcept
cdef bint is_in_foreign_context(int device) except -1
cdef int refuse_foreign_memory(size_t address, int device) except -1
