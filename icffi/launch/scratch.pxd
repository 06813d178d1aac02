cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport uint64_t

from icffi.launch.allocators cimport Allocator

# IcffiAllocator, and what its functions need.
cdef struct ScratchHook:
    size_t (*allocate)(ScratchHook*, uint64_t, size_t) noexcept nogil
    void (*release)(ScratchHook*, size_t, size_t) noexcept nogil
    PyObject* allocator
    PyObject* arrays  # an owned dict, by address, from the first Scratch on
    int kind, device, live

ctypedef ScratchHook* ScratchHookPointer

cdef enum:
    DECLINES = 1

cdef list _abandoned

cdef void start_hook(ScratchHook* hook, PyObject* allocator, int kind, int device) noexcept
cdef object end_hook(ScratchHook* hook)
@cython.locals(allocator=Allocator)
cdef bint is_current(ScratchHook* hook, size_t stream) except -1
cdef bint declines(ScratchHook* hook, size_t stream) except -1
@cython.locals(address=size_t)
cdef size_t allocate(ScratchHook* hook, uint64_t nbytes, size_t stream) noexcept with gil
cdef void release(ScratchHook* hook, size_t address, size_t stream) noexcept with gil
