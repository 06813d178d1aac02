cimport cython
from libc.stdint cimport int64_t, uint32_t

from icffi.abi.c_types cimport MOST_AXES, View
from icffi.runtime.dlpack cimport Imported
from icffi.runtime.host_claims cimport Claim
from icffi.runtime.memory cimport Export, Memory
from icffi.runtime.stream cimport DeviceState, Stream
from icffi.runtime.work cimport Use, Work

cdef class Resident:
    cdef View view
    cdef int64_t extents[MOST_AXES]
    cdef readonly object dtype
    cdef Memory memory
    cdef object __weakref__

    @cython.locals(axis=int, count=int64_t, extent=int64_t)
    cdef int set_layout(self, shape, dtype) except -1
    cdef int set_place(self, size_t address, int kind, int device) noexcept

cdef class DevicePointer(Resident):
    cdef object owner

cdef class DeviceArray(Resident):
    cdef Stream stream_of(self, stream)
    @cython.locals(array=DeviceArray)
    cdef DeviceArray window(self, shape, size_t offset)
    cdef int check_writable(self) except -1
    @cython.locals(own=Claim)
    cdef int copy_now(self, host, bint uploads, Stream stream) except -1

cdef class MemoryWork(Work):
    cdef size_t pointers[2]
    cdef size_t nbytes
    cdef bytes pattern
    cdef list ends
    cdef object backend

    @cython.locals(use=Use, array=DeviceArray)
    cdef Use use_of(self, argument, int index)
    @cython.locals(done=size_t)
    cpdef enqueue(self, size_t stream)

cdef dict _known_dtypes

@cython.locals(array=DeviceArray)
cdef DeviceArray new_array(shape, dtype, Stream stream)
@cython.locals(array=DeviceArray)
cpdef DeviceArray device_variable(size_t address, shape, dtype, Stream stream)
cpdef wait_for_every_kernel(Stream stream)
