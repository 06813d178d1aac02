cimport cython
from libc.stdint cimport uint64_t

from icffi.interop.xla_types cimport CallFrame, MemoryReturn

cdef enum:
    MOST_LIVE = 16

# IcffiAllocator, and what its functions need.
cdef struct XlaScratch:
    size_t (*allocate)(XlaScratch*, uint64_t, size_t) noexcept nogil
    void (*release)(XlaScratch*, size_t, size_t) noexcept nogil
    CallFrame* frame
    int count
    MemoryReturn live[MOST_LIVE]

ctypedef XlaScratch* XlaScratchPointer

cdef void start_scratch(XlaScratch* hook, CallFrame* frame) noexcept nogil
cdef bint failed(XlaScratch* hook, void* error) noexcept nogil
cdef size_t allocate(XlaScratch* hook, uint64_t nbytes, size_t stream) noexcept nogil
@cython.locals(index=int)
cdef void release(XlaScratch* hook, size_t address, size_t stream) noexcept nogil
