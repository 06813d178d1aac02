cimport cython

from icffi.runtime.driver_queries cimport DriverFunction
from icffi.runtime.graph cimport Graph
from icffi.runtime.process cimport Py_IsInitialized

# What a launch or a destructor needs. cuda.bindings is slower, and may run bytecode.
cdef struct Hot:
    DriverFunction push_context, pop_context, exchange_capture_mode, synchronize
    DriverFunction allocate, free, allocate_pinned, free_pinned, copy
    DriverFunction create_stream, destroy_stream, query_stream, stream_id, capture_status
    DriverFunction create_event, destroy_event, record, follow_event, query_event, wait_for_event
    DriverFunction launch_graph, destroy_graph

# What a call changed in its thread, and must put back.
cdef struct Entered:
    bint pushed
    int capture_mode

ctypedef Entered* EnteredPointer

cdef Hot hot

cdef DriverFunction find(str name) except NULL

cdef void set_flag(void* flag) noexcept nogil

@cython.final
cdef class CudaBackend:
    cdef readonly bint is_asynchronous
    cdef object device, capture_lock, memory
    cdef size_t context, pool, idle_event
    cdef bint has_context_events

    cdef void enter(self, Entered* entered) noexcept nogil
    @cython.locals(popped=size_t)
    cdef void leave(self, Entered* entered) noexcept nogil
    @cython.locals(status=int)
    cdef int attempt(self, DriverFunction function, size_t a, size_t b, size_t c, size_t d) except -1
    @cython.locals(status=int)
    cdef int run(self, DriverFunction function, str what, size_t a, size_t b, size_t c=*, size_t d=*) except -1
    @cython.locals(made=size_t, status=int)
    cdef size_t make(self, DriverFunction function, str what, size_t a, size_t b=*, size_t c=*) except? 0
    @cython.locals(status=int, started=double, waited=double)
    cdef bint wait(self, DriverFunction query, size_t handle, double timeout) except -1

@cython.final
cdef class GraphLifetime:
    cdef int* flag

cdef class CudaGraph(Graph):
    cdef CudaBackend backend
    cdef size_t handle

    @cython.locals(status=int)
    cdef bint launch(self, size_t stream) except -1
