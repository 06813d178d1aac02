cimport cython
from libc.stdint cimport int64_t, uint32_t

from icffi.abi.c_types cimport Axes, DLPackExchangeAPI, DLTensor, View
from icffi.launch.torch_state cimport TorchState
from icffi.runtime.dlpack cimport Imported
from icffi.runtime.work cimport Framework, Use

cdef struct Reading:
    View view
    Axes axes
    int64_t stride_unit  # what neighbouring items are apart, in the unit of view.strides
    bint has_stream
    size_t stream  # on the way in, the stream that the call expects to run on

ctypedef Reading* ReadingPointer

cdef class Reader(Framework):
    cdef bint is_quick, has_current_stream, watches_writes

    cdef object read(self, array, bint writes, Reading* reading)
    cdef uint32_t code_of(self, array) except? 0
    cdef size_t current_stream(self, int kind, int device) except? 0
    cdef int refresh(self, Use use) except -1

cdef class NumPyReader(Reader):
    @cython.locals(axis=int)
    cdef object read(self, array, bint writes, Reading* reading)
    cdef uint32_t code_of(self, array) except? 0

cdef class BufferReader(NumPyReader):
    cdef object read(self, array, bint writes, Reading* reading)

cdef class DLPackReader(Reader):
    @cython.locals(imported=Imported)
    cdef object read(self, array, bint writes, Reading* reading)

cdef class ExchangeReader(Reader):
    cdef DLPackExchangeAPI* api

    cdef object read(self, array, bint writes, Reading* reading)
    cdef uint32_t code_of(self, array) except? 0
    @cython.locals(stream=size_t)
    cdef size_t current_stream(self, int kind, int device) except? 0

cdef class TorchReader(ExchangeReader):
    cdef object torch
    cdef TorchState state

    @cython.locals(imported=Imported)
    cdef object read(self, array, bint writes, Reading* reading)
    cdef size_t current_stream(self, int kind, int device) except? 0
    cdef int mark_written(self, list arrays) except -1

cdef class CuPyReader(Reader):
    cdef object get_current_stream
    cdef int kind

    cdef object read(self, array, bint writes, Reading* reading)
    cdef uint32_t code_of(self, array) except? 0
    cdef size_t current_stream(self, int kind, int device) except? 0

cdef class CudaInterfaceReader(Reader):
    cdef object read(self, array, bint writes, Reading* reading)

cdef dict _readers, _dtypes

@cython.locals(known=tuple)
cdef int set_dtype(View* view, dtype) except -1
@cython.locals(axis=int, stride=int64_t)
cdef int set_axes(Reading* reading, tuple shape, tuple strides) except -1
cdef DLPackExchangeAPI* exchange_api(array_type) except? NULL
cdef uint32_t dtype_code(dtype) except? 0
cdef Reader known_reader(array)
@cython.locals(reader=Reader)
cdef Reader reader_for(array)
