cimport cython

from icffi.runtime.graph cimport Graph
from icffi.runtime.stream cimport Py_IsInitialized

# Every hot driver function takes at most four arguments, each in an integer register.
ctypedef int (*DriverFunction)(size_t, size_t, size_t, size_t) noexcept nogil

cdef struct Hot:
    DriverFunction get_context, push_context, pop_context, exchange_capture_mode
    DriverFunction copy, record, follow_event, query_stream, query_event, stream_id, capture_status
    DriverFunction launch_graph

# What a call changed in its thread, and must put back.
cdef struct Entered:
    bint pushed
    int capture_mode

ctypedef Entered* EnteredPointer

cdef Hot hot

cdef DriverFunction find(str name) except NULL

cdef double seconds() noexcept nogil

@cython.final
cdef class CudaBackend:
    cdef readonly bint is_asynchronous
    cdef object device, pool, capture_lock, memory
    cdef size_t context
    cdef bint has_context_events

    @cython.locals(current=size_t)
    cdef void enter(self, Entered* entered) noexcept nogil
    @cython.locals(popped=size_t)
    cdef void leave(self, Entered* entered) noexcept nogil
    @cython.locals(status=int)
    cdef int run(self, DriverFunction function, str what, size_t a, size_t b, size_t c=*, size_t d=*) except -1
    @cython.locals(status=int, started=double, waited=double)
    cdef bint wait(self, DriverFunction query, size_t handle, double timeout) except -1

cdef class CudaGraph(Graph):
    cdef CudaBackend backend
    cdef size_t handle

    @cython.locals(current=size_t, capture=int, status=int)
    cdef bint launch(self, size_t stream) except -1
