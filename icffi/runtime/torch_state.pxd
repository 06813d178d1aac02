from icffi.abi.c_types cimport DLTensor

cdef class TorchState:
    cdef object torch

    cdef bint describe(self, tensor, DLTensor* description) except -1
    cdef bint is_neg(self, tensor) except -1
    cdef bint is_conj(self, tensor) except -1
    cdef bint requires_grad(self, tensor) except -1
    cdef bint has_tangent(self, tensor) except -1
    cdef bint may_be_tracing(self) noexcept
    cdef int bump_version(self, tensor) except -1

cdef class DirectTorchState(TorchState):
    cdef size_t offset, read_description, read_neg, read_conj, read_inference, read_requires_grad, bump
    cdef size_t read_tangent, undefined, is_key_included
    cdef unsigned short tracer_key, mode_key, early_mode_key

    cdef bint describe(self, tensor, DLTensor* description) except -1
    cdef bint is_neg(self, tensor) except -1
    cdef bint is_conj(self, tensor) except -1
    cdef bint requires_grad(self, tensor) except -1
    cdef bint has_tangent(self, tensor) except -1
    cdef bint may_be_tracing(self) noexcept
    cdef int bump_version(self, tensor) except -1

cdef inline void* handle(DirectTorchState state, tensor) noexcept
