cimport cython

from icffi.runtime.current_streams cimport CurrentStream
from icffi.runtime.stream cimport Stream

cdef class Allocator:
    cdef readonly bint is_on_host, converts
    cdef CurrentStream streams

    cpdef object new(self, tuple shape, dtype, int device, Stream stream)
    cdef size_t address_of(self, array) except? 0

cdef class HostAllocator(Allocator):
    cpdef object new(self, tuple shape, dtype, int device, Stream stream)

cdef class TorchAllocator(Allocator):
    cdef object torch, allocate
    cdef int device_count
    cdef dict dtypes

    cpdef object new(self, tuple shape, dtype, int device, Stream stream)
    cpdef object new_strided(self, tuple shape, tuple strides, dtype, int device)
    cdef bint is_current(self, int device) except -1
    cpdef object dtype_for(self, dtype)
    cdef size_t address_of(self, array) except? 0

cdef class CuPyAllocator(Allocator):
    cdef object cuda, array_type

    cdef size_t address_of(self, array) except? 0
    cpdef object new(self, tuple shape, dtype, int device, Stream stream)

cdef class JaxAllocator(Allocator):
    cpdef object new(self, tuple shape, dtype, int device, Stream stream)

cdef dict _storage_dtypes

cpdef object storage_dtype(dtype)
@cython.locals(axis=Py_ssize_t, strides=list)
cpdef tuple dense_strides(tuple shape)
