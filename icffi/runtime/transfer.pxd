cimport cython

from icffi.runtime.memory cimport Memory
from icffi.runtime.pinned cimport Block
from icffi.runtime.stream cimport DeviceState, Stream

@cython.locals(stream=Stream)
cdef Stream stream_for(Memory memory, bint writes)
@cython.locals(block=Block)
cdef tuple ring_in(list blocks, nbytes)
@cython.locals(stream=Stream, state=DeviceState, blocks=list, first=Block)
cpdef transfer(Memory memory, size_t device, size_t host, size_t nbytes, bint uploads, owner)
@cython.locals(start=size_t, size=size_t, index=size_t, ring=size_t)
cdef int upload_in_chunks(Stream stream, list events, list places, size_t chunk, size_t device, size_t host, size_t nbytes) except -1
@cython.locals(start=size_t, index=size_t, count=size_t, ring=size_t)
cdef int download_in_chunks(Stream stream, list events, list places, size_t chunk, size_t device, size_t host, size_t nbytes) except -1
