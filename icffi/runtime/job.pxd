cimport cython

from icffi.runtime.host_claims cimport Claim
from icffi.runtime.process cimport Turn
from icffi.runtime.staging cimport Staging
from icffi.runtime.stream cimport DeviceState, Stream
from icffi.runtime.work cimport Work

@cython.final
cdef class End:
    cdef object event
    cdef list spare

@cython.final
cdef class Delivery:
    cdef End ended
    cdef Staging staging
    cdef list entries
    cdef Turn turn
    cdef object failure

    cpdef deliver(self)
    cdef int abandon(self) except -1

@cython.final
cdef class Job:
    cdef End ended
    cdef Delivery delivery
    cdef object failure
    cdef bint was_waited_for
    cdef object result, convert
    cdef object __weakref__

# In C, since a module's globals are cleared at exit before its last jobs go.
cdef int MOST_SPARE_EVENTS
cdef dict _spare_events

@cython.locals(end=End, spare=list)
cdef End new_end(DeviceState state)
cdef int refuse_capture(Stream stream) except -1
@cython.locals(staging=Staging, own=Claim)
cdef int perform(Work work, Stream stream) except -1
cdef int enqueue_job(Job job, Work work, Stream stream) except -1
@cython.locals(job=Job, own=Claim)
cdef Job start_job(Work work, Stream stream, Staging staging)
