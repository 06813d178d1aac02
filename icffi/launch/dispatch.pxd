cimport cython
from cpython.ref cimport PyObject

from icffi.launch.call cimport MOST_ARGUMENTS, Call, Slot, Wrapper
from icffi.launch.launch_keywords cimport Arguments
from icffi.launch.readers cimport Reader
from icffi.launch.results cimport Returned
from icffi.launch.shape_match cimport Matcher, Occurrences
from icffi.runtime.job cimport Job
from icffi.runtime.staging cimport Staging
from icffi.runtime.stream cimport Scope, Stream

cdef enum:
    STACK_BYTES = 4096

cdef enum Mode:
    RUN
    SUBMIT
    BIND
    CHECK

cdef struct Place:
    PyObject* slot
    size_t offset
    bint is_required

@cython.final
cdef class Plan:
    cdef readonly object signature
    cdef readonly tuple slots, names
    cdef tuple defaults
    cdef Wrapper wrapper
    cdef dict positions
    cdef list returned, returned_from
    cdef size_t frame_bytes
    cdef Py_ssize_t count, passed, positional, required
    cdef bint needs_uses, makes_handles
    cdef Call idle_call
    cdef Place places[MOST_ARGUMENTS]
    cdef tuple last_names
    cdef Py_ssize_t last_count
    cdef short last_positions[MOST_ARGUMENTS + 4]

    @cython.locals(index=Py_ssize_t, position=Py_ssize_t, is_known=bint)
    cdef int arrange(self, PyObject** args, Py_ssize_t count, tuple names, PyObject** room, Arguments* arguments) except -1
    @cython.locals(index=Py_ssize_t, position=Py_ssize_t, missing=Py_ssize_t)
    cdef bint match(self, Py_ssize_t count, tuple names) except -1
    @cython.locals(call=Call)
    cdef Call new_call(self)
    @cython.locals(index=Py_ssize_t, at=Py_ssize_t, position=Py_ssize_t, is_given=bint)
    cdef int read(self, Arguments* arguments, Scope scope, Call call) except -1
    @cython.locals(each=Returned)
    cdef int allocate_results(self, Call call) except -1
    cdef list values_of(self, Call call)
    cpdef object result_of(self, Call call)
    @cython.locals(call=Call, scope=Scope, job=Job)
    cdef object dispatch(self, PyObject** args, Py_ssize_t count, tuple names, Mode mode)
    @cython.locals(call=Call)
    cdef Call read_with_uses(self, Arguments* arguments, Scope scope, Mode mode)
    @cython.locals(call=Call, stream=Stream, staging=Staging, job=Job, index=Py_ssize_t)
    cdef object dispatch_with_uses(self, Arguments* arguments, Scope scope, Mode mode)

cdef object _LaunchParams
