cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uint64_t

from icffi.abi.c_types cimport IcffiLaunchParams
from icffi.launch.call cimport FRAME_ALIGNMENT, MOST_ARGUMENTS, Call, Slot, Wrapper
from icffi.launch.readers cimport Reader
from icffi.runtime.job cimport Job
from icffi.runtime.staging cimport Staging
from icffi.runtime.stream cimport Scope, Stream

cdef extern from "Python.h":
    ctypedef object (*vectorcallfunc)(object, PyObject**, size_t, PyObject*)
    ctypedef struct PyTypeObject:
        Py_ssize_t tp_vectorcall_offset
        unsigned long tp_flags
    unsigned long Py_TPFLAGS_HAVE_VECTORCALL
    Py_ssize_t PyVectorcall_NARGS(size_t)
    PyObject** PySequence_Fast_ITEMS(object)

ctypedef PyTypeObject* TypePointer

cdef enum:
    STACK_BYTES = 4096

cdef enum Mode:
    RUN
    SUBMIT
    BIND
    CHECK

# A call's values, in the order of the parameters. Null for a launch keyword that was left out.
cdef struct Arguments:
    PyObject** values
    PyObject* params
    PyObject* grid
    PyObject* block
    PyObject* shared_mem
    PyObject* stream

cdef struct Place:
    PyObject* slot
    size_t offset

ctypedef Arguments* ArgumentsPointer

@cython.final
cdef class Plan:
    cdef readonly object signature
    cdef readonly tuple slots, names
    cdef Wrapper wrapper
    cdef dict positions
    cdef list results
    cdef size_t frame_bytes
    cdef Py_ssize_t count
    cdef Call idle_call
    cdef Place places[MOST_ARGUMENTS]

    cdef int arrange(self, PyObject** args, Py_ssize_t count, tuple names, PyObject** room, Arguments* arguments) except -1
    @cython.locals(index=Py_ssize_t, position=Py_ssize_t, given=Py_ssize_t)
    cdef int match(self, Py_ssize_t count, tuple names, PyObject** room, Arguments* arguments) except -1
    @cython.locals(call=Call)
    cdef Call new_call(self)
    @cython.locals(index=Py_ssize_t)
    cdef int read(self, Arguments* arguments, Scope scope, Call call) except -1
    @cython.locals(offset=size_t, storage=size_t, size=size_t)
    cdef int clear_results(self, Call call) except -1
    @cython.locals(storage=size_t, size=size_t)
    cpdef object result_of(self, Call call)
    @cython.locals(call=Call, scope=Scope, is_recording=bint, job=Job)
    cdef object dispatch(self, PyObject** args, Py_ssize_t count, tuple names, Mode mode)
    @cython.locals(stream=Stream)
    cdef Stream stream_of(self, Call call)
    @cython.locals(call=Call)
    cdef Call read_with_uses(self, Arguments* arguments, Scope scope, Mode mode)
    @cython.locals(call=Call, stream=Stream, staging=Staging, job=Job, index=Py_ssize_t)
    cdef object dispatch_with_uses(self, Arguments* arguments, Scope scope, Mode mode)

@cython.final
cdef class Kernel:
    cdef vectorcallfunc vectorcall
    cdef Plan only
    cdef readonly tuple plans
    cdef dict __dict__
    cdef object __weakref__

    @cython.locals(plan=Plan, last=Plan, index=Py_ssize_t, position=Py_ssize_t, first=Py_ssize_t, code=uint32_t, alive=uint64_t, left=int)
    cdef Plan choose(self, PyObject** args, Py_ssize_t count, tuple names)
    @cython.locals(plan=Plan)
    cdef Plan choose_by_trial(self, PyObject** args, Py_ssize_t count, tuple names)
    @cython.locals(plan=Plan, values=tuple)
    cdef object forward(self, tuple args, dict keywords, Mode mode)

cdef object _LaunchParams

@cython.locals(kernel=Kernel, plan=Plan, count=Py_ssize_t)
cdef object call_kernel(object callable, PyObject** args, size_t flags, PyObject* names)
@cython.locals(axis=int, number=int64_t)
cdef int read_extent(value, str what, uint32_t* extent) except -1
cdef int read_geometry(Arguments* arguments, IcffiLaunchParams* params) except -1
@cython.locals(own=Stream)
cdef int choose_stream(Call call, Arguments* arguments, Scope scope) except -1
