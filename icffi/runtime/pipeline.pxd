cimport cython

from icffi.runtime.graph cimport Graph
from icffi.runtime.job cimport Delivery, Job
from icffi.runtime.process cimport Turn
from icffi.runtime.staging cimport Staging
from icffi.runtime.stream cimport DeviceState, Scope, Stream
from icffi.runtime.work cimport Framework, Use, Work

@cython.final
cdef class Pipeline(Work):
    cdef readonly object watch
    cdef object recording, traced_range, bound_stream
    cdef Graph graph
    cdef DeviceState state
    cdef Staging staging
    cdef Delivery last_delivery
    cdef Turn turn
    cdef list outside_events, written, one_call_each
    cdef bint is_ready, is_plain, runs_call_by_call
    cdef public object result, read_result
    cdef object __weakref__

    cpdef record_one(self, Work work, Stream stream, bound_stream)
    @cython.locals(work=Work, use=Use, kept=Use, distinct=dict, uses=list)
    cdef int build(self) except -1
    cdef int enqueue_untraced(self, size_t stream) except -1
    cdef object named_stream(self, stream, Scope scope)
    @cython.locals(work=Work, use=Use, asked=Framework, handle=size_t, current=size_t, is_chosen=bint)
    cdef size_t prepare(self, named) except? 0
    @cython.locals(use=Use, partners=int, libraries=int)
    cdef bint is_ready_on(self, size_t handle) except -1
    cdef int finish_last_job(self) except -1
    @cython.locals(job=Job)
    cdef Job start(self, Stream stream)
    @cython.locals(scope=Scope, handle=size_t, written=tuple)
    cdef object run_on(self, stream)
    cdef int run_in_order(self, Stream stream, outer) except -1
