cimport cython

from icffi.launch.call cimport Call, Slot
from icffi.runtime.memory cimport Memory
from icffi.runtime.stream cimport Stream
from icffi.runtime.work cimport Use

ctypedef int (*DestroyFunction)(int device, size_t pointer, size_t destroy) noexcept nogil

@cython.final
cdef class Owner:
    cdef DestroyFunction function
    cdef size_t pointer, destructor
    cdef int device
    cdef bint is_on_gpu

    @cython.locals(pointer=size_t, status=int)
    cdef int destroy(self) noexcept

@cython.final
cdef class Handle:
    cdef readonly object type
    cdef object library
    cdef Memory memory
    cdef size_t fields[2]
    cdef int device
    cdef object __weakref__

cdef class HandleSlot(Slot):
    cdef str name

    @cython.locals(handle=Handle, use=Use)
    cdef int fill(self, value, char* at, Call call) except -1

@cython.locals(handle=Handle, owner=Owner)
cdef Handle adopt(size_t* fields, type_, library, Stream stream)
