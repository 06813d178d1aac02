cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from icffi.launch.allocators cimport Allocator
from icffi.launch.array_slots cimport TensorSlot
from icffi.launch.call cimport Call
from icffi.launch.shape_match cimport VARIADIC_RANK, Matcher
from icffi.runtime.stream cimport Stream
from icffi.runtime.work cimport Use

cdef enum Answer:
    UNASKED
    GRANTED
    REFUSED

# IcffiNewArray, and what its function needs.
cdef struct Request:
    int (*allocate)(Request*, int64_t, int64_t*, size_t*) noexcept nogil
    PyObject* call  # null inside a program of XLA's
    PyObject* result
    int64_t answer
    int64_t has_array
    # The array, as a tensor of any rank.
    size_t address
    int64_t shape[VARIADIC_RANK]
    int64_t ndim

ctypedef Request* RequestPointer

cdef class Returned:
    cdef readonly str name
    cdef readonly size_t offset, storage, end
    cdef Py_ssize_t index

    cdef int prepare(self, Call call, given) except -1
    cdef int allocate(self, Call call) except -1
    cdef object value(self, Call call)

cdef class ValueResult(Returned):
    cdef object read

    cdef int prepare(self, Call call, given) except -1
    cdef object value(self, Call call)

cdef class HandleResult(ValueResult):
    cdef object type

    cdef object value(self, Call call)

cdef class ArrayResult(Returned):
    cdef readonly TensorSlot slot
    cdef Matcher matcher

    cdef int prepare(self, Call call, given) except -1
    @cython.locals(tensor=cython.p_char)
    cdef int allocate(self, Call call) except -1
    @cython.locals(axis=int, nbytes=int64_t, stream=Stream)
    cdef int make(self, Call call, Allocator allocator, int64_t* sizes, int ndim) except -1
    cdef object value(self, Call call)

cdef class RequestedResult(ArrayResult):
    cdef size_t request_offset

    cdef Request* request_in(self, Call call) noexcept
    @cython.locals(request=RequestPointer)
    cdef int prepare(self, Call call, given) except -1
    cdef int allocate(self, Call call) except -1
    @cython.locals(allocator=Allocator, use=Use)
    cdef int make_now(self, Call call, int64_t* sizes, int ndim) except -1
    cdef object value(self, Call call)

cdef Allocator _OWN

cdef Allocator allocator_of(Call call)
@cython.locals(axis=int)
cdef bint has_shape(Request* request, int64_t ndim, int64_t* shape) noexcept nogil
cdef int allocate_requested(Request* request, int64_t ndim, int64_t* shape, size_t* memory) noexcept nogil
@cython.locals(call=Call, result=RequestedResult)
cdef void answer_in_python(Request* request, int64_t ndim, int64_t* shape) noexcept with gil
