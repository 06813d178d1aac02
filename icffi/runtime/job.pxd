cimport cython

from icffi.runtime.staging cimport Staging
from icffi.runtime.stream cimport DeviceState, Scope, Stream
from icffi.runtime.work cimport Work

@cython.final
cdef class End:
    cdef object event
    cdef list spare

@cython.final
cdef class Job:
    cdef End ended
    cdef object failure, lock
    cdef Staging staging
    cdef object result
    cdef object __weakref__

# In C, since a module's globals are cleared at exit before its last jobs go.
cdef int MOST_SPARE_EVENTS
cdef dict _spare_events

@cython.locals(end=End, spare=list)
cdef End new_end(DeviceState state)
@cython.locals(scope=Scope)
cdef object recorder()
cdef int refuse_capture(Stream stream) except -1
@cython.locals(staging=Staging)
cdef int perform(Work work, Stream stream) except -1
@cython.locals(job=Job)
cdef Job start_job(Work work, Stream stream, Staging staging)
