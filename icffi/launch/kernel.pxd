cimport cython
from cpython.ref cimport PyObject

from icffi.launch.dispatch cimport Mode, Plan
from icffi.launch.overloads cimport Chooser
from icffi.runtime.job cimport Job

cdef extern from "Python.h":
    ctypedef object (*vectorcallfunc)(object, PyObject**, size_t, PyObject*)
    ctypedef struct PyTypeObject:
        Py_ssize_t tp_vectorcall_offset
        unsigned long tp_flags
    unsigned long Py_TPFLAGS_HAVE_VECTORCALL
    Py_ssize_t PyVectorcall_NARGS(size_t)
    PyObject** PySequence_Fast_ITEMS(object)

ctypedef PyTypeObject* TypePointer

@cython.final
cdef class Kernel:
    cdef vectorcallfunc vectorcall
    cdef Plan only
    cdef Chooser chooser
    cdef readonly tuple plans
    cdef dict __dict__
    cdef object __weakref__

    @cython.locals(best=Py_ssize_t)
    cdef object dispatch(self, PyObject** args, Py_ssize_t count, tuple names, Mode mode)
    @cython.locals(plan=Plan)
    cdef Plan check_each(self, PyObject** args, Py_ssize_t count, tuple names)
    @cython.locals(values=tuple)
    cdef object forward(self, tuple args, dict keywords, Mode mode)

@cython.locals(count=Py_ssize_t, index=Py_ssize_t, keys=tuple)
cdef object call_traceable(object callable, PyObject** args, size_t flags, PyObject* names)
@cython.locals(kernel=Kernel, count=Py_ssize_t)
cdef object call_kernel(object callable, PyObject** args, size_t flags, PyObject* names)
