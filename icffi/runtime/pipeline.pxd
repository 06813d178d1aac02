cimport cython

from icffi.runtime.job cimport Job
from icffi.runtime.staging cimport Staging
from icffi.runtime.stream cimport DeviceState, Scope, Stream
from icffi.runtime.work cimport Use, Work

cdef class Pipeline(Work):
    cdef object recording, graph, lock, bound_stream
    cdef DeviceState state
    cdef Staging staging
    cdef Job last_job
    cdef list outside_events
    cdef bint is_ready, is_open
    cdef public object result
    cdef object __weakref__

    @cython.locals(use=Use, scope=Scope)
    cdef Stream prepare(self, stream)
    @cython.locals(use=Use, kept=Use, distinct=dict, uses=list)
    cdef int build(self) except -1
    cdef int finish_last_job(self) except -1
    cdef Job start(self, Stream stream)
