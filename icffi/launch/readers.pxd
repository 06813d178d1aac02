cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint32_t

from icffi.abi.c_types cimport Axes, DLPackExchangeAPI, DLTensor, View
from icffi.launch.allocators cimport Allocator
from icffi.runtime.torch_state cimport TorchState
from icffi.runtime.dlpack cimport Imported
from icffi.runtime.work cimport Framework, Use

cdef extern from "Python.h":
    ctypedef struct PyTypeObject:
        object (*tp_descr_get)(object, object, PyObject*)
    PyTypeObject* Py_TYPE(object)

cdef extern from *:
    const size_t _LOW_ADDRESSES "(1ull << 40)"

cdef struct Reading:
    View view
    Axes axes
    int64_t stride_unit  # what neighbouring items are apart, in the unit of view.strides
    bint needs_shape  # if not, a contiguous array may be reported with one axis
    bint is_only_inspected  # no kernel will read it
    bint has_stream
    size_t stream  # on the way in, the stream that the call expects to run on

ctypedef Reading* ReadingPointer

cdef class Reader(Framework):
    cdef bint is_quick, watches_writes
    cdef Allocator device_allocator, host_allocator

    cdef object read(self, array, bint writes, Reading* reading)
    cdef object glance(self, array, Reading* reading)
    cdef int mark_one(self, array) except -1
    cdef int refresh(self, Use use) except -1

cdef class NumPyReader(Reader):
    @cython.locals(axis=int)
    cdef object read(self, array, bint writes, Reading* reading)

cdef class BufferReader(NumPyReader):
    cdef object read(self, array, bint writes, Reading* reading)

cdef class DLPackReader(Reader):
    @cython.locals(kind=int)
    cdef object read(self, array, bint writes, Reading* reading)
    @cython.locals(imported=Imported)
    cdef object read_as(self, array, int kind, Reading* reading)

cdef class JaxReader(DLPackReader):
    cdef tuple last

    cdef int refresh(self, Use use) except -1
    cdef object glance(self, array, Reading* reading)
    @cython.locals(last=tuple)
    cdef object read(self, array, bint writes, Reading* reading)

cdef class ExchangeReader(Reader):
    cdef DLPackExchangeAPI* api

    cdef object read(self, array, bint writes, Reading* reading)

cdef class TorchReader(ExchangeReader):
    cdef object torch
    cdef TorchState state

    cdef object read(self, array, bint writes, Reading* reading)
    cdef object glance(self, array, Reading* reading)
    @cython.locals(is_described=bint)
    cdef int read_memory(self, array, bint writes, Reading* reading) except -1
    @cython.locals(imported=Imported, axis=int)
    cdef int read_capsule(self, array, Reading* reading) except -1
    cdef int refuse_tracing(self) except -1
    cdef int mark_written(self, list arrays) except -1
    cdef int mark_one(self, array) except -1

cdef class CuPyReader(Reader):
    cdef object data, dtype, size, is_contiguous, address, device
    cdef int kind

    cdef object read(self, array, bint writes, Reading* reading)

cdef class CudaInterfaceReader(Reader):
    cdef object read(self, array, bint writes, Reading* reading)
    cdef object read_interface(self, interface, Reading* reading)

cdef dict _readers, _dtypes

cdef void start_reading(Reading* reading, size_t stream, bint is_flat) noexcept
cdef object attribute(owner, descriptor)
@cython.locals(known=tuple)
cdef int set_dtype(View* view, dtype) except -1
@cython.locals(axis=int, stride=int64_t)
cdef int set_axes(Reading* reading, tuple shape, tuple strides) except -1
cdef Reader known_reader(array)
@cython.locals(reader=Reader)
cdef Reader reader_for(array)
