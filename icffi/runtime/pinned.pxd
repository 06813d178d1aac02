cimport cython

from icffi.runtime.memory cimport Memory
from icffi.runtime.stream cimport DeviceState, Stream

cdef list _ranges, _idle_blocks
cdef int _blocks_left

@cython.final
cdef class Block:
    cdef readonly size_t address, outputs
    cdef size_t dirty_outputs
    cdef dict twins, events_of

    @cython.locals(memory=Memory)
    cdef size_t twin(self, DeviceState state) except 0
    cdef list events(self, DeviceState state)

@cython.final
cdef class Returner:
    cdef Block block

cpdef bint is_pinned(address, nbytes) except -1
cdef bint is_own(address, nbytes) except -1
@cython.locals(handles=list)
cdef int wait_for_queued_copies(size_t address, Stream stream) except -1
@cython.locals(block=Block)
cdef Block take_block_if_any(DeviceState state)
@cython.locals(block=Block)
cdef Block take_block(DeviceState state)
cdef int give_block(Block block) except -1
cdef int give_block_later(Block block, Stream stream, also_hold) except -1
