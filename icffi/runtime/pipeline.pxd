cimport cython

from icffi.runtime.graph cimport Graph
from icffi.runtime.job cimport Job
from icffi.runtime.staging cimport Staging
from icffi.runtime.stream cimport DeviceState, Scope, Stream
from icffi.runtime.work cimport Framework, Use, Work

@cython.final
cdef class Pipeline(Work):
    cdef object recording, traced_range, bound_stream
    cdef Graph graph
    cdef DeviceState state
    cdef Staging staging
    cdef object last_job, last_end
    cdef list outside_events, written
    cdef bint is_ready, is_open, is_busy, is_plain, runs_call_by_call
    cdef public object result, read_result
    cdef object __weakref__

    cdef int take_turn(self) except -1
    @cython.locals(use=Use, kept=Use, distinct=dict, uses=list)
    cdef int build(self) except -1
    cdef int enqueue_untraced(self, size_t stream) except -1
    cdef object named_stream(self, stream, Scope scope)
    @cython.locals(use=Use, asked=Framework, handle=size_t, current=size_t, is_chosen=bint)
    cdef size_t prepare(self, named) except? 0
    @cython.locals(use=Use)
    cdef bint is_ready_on(self, size_t handle) noexcept
    cdef int finish_last_job(self) except -1
    cdef Job start(self, Stream stream)
    @cython.locals(scope=Scope, handle=size_t, written=tuple)
    cdef object run_on(self, stream)
    cdef int run_in_order(self, Stream stream, outer) except -1
