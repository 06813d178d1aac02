cimport cython

from icffi.runtime.host_claims cimport Claim
from icffi.runtime.memory cimport Memory
from icffi.runtime.pinned cimport Block
from icffi.runtime.stream cimport DeviceState, Stream
from icffi.runtime.work cimport Use, Work

cdef size_t BLOCK_BYTES, OUTPUT_BYTES, MAPPED_INPUT_BYTES, MAPPED_OUTPUT_BYTES, _ALIGNMENT, _JOINED_BYTES

@cython.final
cdef class Region:
    cdef list uses
    cdef size_t host, nbytes, skew, placed, bounce
    cdef bint reads, writes
    cdef object packed
    cdef Memory memory

    cdef int add(self, Use use) except -1
    @cython.locals(use=Use)
    cdef int gather(self) except -1
    @cython.locals(use=Use)
    cdef int place(self, size_t address) except -1
    cdef size_t offset_of(self, Use use) noexcept
    cdef size_t size_of(self, Use use) noexcept
    cdef int scatter(self) except -1

@cython.final
cdef class Staging:
    cdef list regions, spans, in_place

    @cython.locals(span=tuple, own=Claim)
    cdef Claim claim(self, Stream stream)
    @cython.locals(region=Region, use=Use)
    cpdef place(self, DeviceState state)
    @cython.locals(region=Region, use=Use)
    cdef int refuse_changed_arrays(self, bint outputs_only) except -1
    @cython.locals(region=Region, stream=Stream)
    cpdef upload(self)
    @cython.locals(region=Region, use=Use, offset=size_t)
    cpdef download(self)
    @cython.locals(region=Region, total=size_t)
    cdef bint fits_one_block(self) except -1
    @cython.locals(region=Region, offset=size_t, sent=size_t, start=size_t, end=size_t, size=size_t, read_bytes=size_t, base=size_t, twin=size_t, use=Use, is_direct=bint, is_mapped=bint, goes_up=bint)
    cdef int send(self, Work work, Stream stream, Block block) except -1
    @cython.locals(region=Region, use=Use, offset=size_t)
    cdef int fetch(self, Stream stream, Block block) except -1
    @cython.locals(block=Block)
    cdef int run_in_one_block(self, Work work, Stream stream) except -1

@cython.locals(region=Region)
cdef Region region_of(Use use)
@cython.locals(use=Use, end=size_t, other=Use, cluster=list, staging=Staging, hosts=list)
cpdef Staging plan(list uses, bint spans_calls=*)
@cython.locals(use=Use, other=Use, run=Region, region=Region, views=dict)
cdef int add_regions(list regions, list cluster, bint spans_calls) except -1
