cimport cython

from icffi.runtime.memory cimport Memory
from icffi.runtime.stream cimport DeviceState, Stream

cdef int copy_on_host(size_t destination, size_t source, size_t nbytes) except -1
cdef Stream stream_for(Memory memory, bint writes)
cdef size_t chunk_size(size_t nbytes) except 0
@cython.locals(stream=Stream, state=DeviceState)
cpdef transfer(Memory memory, size_t device, size_t host, size_t nbytes, bint uploads, owner)
@cython.locals(chunk=size_t, start=size_t, size=size_t, bounce=size_t, index=size_t, chunks=size_t, events=list)
cdef int upload_in_chunks(Stream stream, block, size_t device, size_t host, size_t nbytes) except -1
@cython.locals(chunk=size_t, start=size_t, bounce=size_t, index=size_t, count=size_t, chunks=size_t, events=list)
cdef int download_in_chunks(Stream stream, block, size_t device, size_t host, size_t nbytes) except -1
