cimport cython

from icffi.runtime.torch_state cimport TorchState

@cython.final
cdef class Source:
    cdef object tensor
    cdef TorchState state
    cdef tuple host_bounds

    cdef int note_use(self, bint writes) except -1
