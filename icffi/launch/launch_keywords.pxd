cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint32_t

from icffi.abi.c_types cimport IcffiLaunchParams
from icffi.launch.call cimport Call
from icffi.runtime.stream cimport Scope, Stream

# A call's first `count` values, in the order of the parameters. Null for one that was left out.
cdef struct Arguments:
    PyObject** values
    Py_ssize_t count
    PyObject* params
    PyObject* grid
    PyObject* block
    PyObject* shared_mem
    PyObject* stream

ctypedef Arguments* ArgumentsPointer

@cython.locals(axis=int, number=int64_t)
cdef int read_extent(value, str what, uint32_t* extent) except -1
cdef int read_geometry(Arguments* arguments, IcffiLaunchParams* params) except -1
@cython.locals(own=Stream)
cdef int choose_stream(Call call, Arguments* arguments, Scope scope) except -1
