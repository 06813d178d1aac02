cimport cython

from icffi.abi.c_types cimport DLPackExchangeAPI

ctypedef size_t (*StreamFunction)(int device) except *

# A set of libraries, as bits.
cdef enum:
    TORCH = 1
    CUPY = 2
    DEFAULT_STREAM = 4  # any library that has no current stream
    OTHER_ARRAYS = 8  # icffi's own, and those of any other library

cdef class CurrentStream:
    cdef int bit
    cdef bint has_started

    cdef size_t get(self, int kind, int device) except? 0

cdef class ExchangeStream(CurrentStream):
    cdef DLPackExchangeAPI* api

    @cython.locals(stream=size_t)
    cdef size_t get(self, int kind, int device) except? 0

cdef class TorchStream(ExchangeStream):
    cdef dict cuda

    cdef size_t get(self, int kind, int device) except? 0

cdef class CuPyStream(CurrentStream):
    cdef object get_current_stream
    cdef StreamFunction get_handle

    @cython.locals(stream=size_t)
    cdef size_t get(self, int kind, int device) except? 0

cdef dict _modules
cdef list _libraries
cdef int _found

cpdef CurrentStream current_stream_of(str module)
cdef list imported()
@cython.locals(library=CurrentStream, stream=size_t)
cdef bint is_undisturbed(int device, size_t handle, int partners, int libraries) except -1
@cython.locals(library=CurrentStream, stream=size_t)
cdef size_t capturing_stream(int device) except? 0
@cython.locals(library=CurrentStream, bits=int)
cdef int libraries_on(int device, size_t handle) except -1
cdef int libraries_that_may_share() except -1
cpdef int library_of(array) except -1
@cython.locals(library=CurrentStream)
cdef list streams_of(int partners, int device)
