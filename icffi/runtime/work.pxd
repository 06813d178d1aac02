cimport cython
from cpython.buffer cimport Py_buffer
from libc.stdint cimport int64_t, uint64_t

from icffi.abi.c_types cimport View
from icffi.runtime.current_streams cimport CurrentStream
from icffi.runtime.memory cimport Memory
from icffi.runtime.stream cimport DeviceState, Stream

cdef class Use

cdef class Framework:
    cdef CurrentStream streams

    cdef int refresh(self, Use use) except -1
    cdef int refuse_tracing(self) except -1
    cdef int mark_written(self, list arrays) except -1

@cython.final
cdef class Use:
    cdef readonly object argument, array, host, slot
    cdef readonly str label
    cdef readonly size_t address, nbytes, origin, at
    cdef readonly bint reads, writes
    cdef bint is_dense, is_in_place, has_stream
    cdef int alignment
    cdef size_t stream
    cdef Memory memory
    cdef Framework framework
    cdef object lease
    cdef uint64_t layout, host_layout

    cdef void set_bounds(self, View* view, int64_t stride_unit) noexcept
    cdef int set_host(self, array) except -1
    cpdef int check_host_unchanged(self) except -1
    @cython.locals(layout=uint64_t, axis=int)
    cdef int check_unchanged(self, View* view) except -1
    cdef void point_at(self, size_t address) noexcept

cdef class Work:
    cdef readonly list uses
    cdef object library
    cdef bint adds_uses

    cpdef enqueue(self, size_t stream)
    @cython.locals(use=Use)
    cpdef note_layouts(self)
    cdef int assert_layout(self) except -1
    @cython.locals(use=Use, handles=list, partners=int)
    cdef list other_streams(self, Stream stream)
    @cython.locals(use=Use, held=dict)
    cdef int hand_to_graph(self, Stream stream) except -1
    @cython.locals(use=Use, other=Stream, others=list, is_captured=bint, must_hold=bint, is_tracked=bint)
    cdef int enqueue_in_order(self, Stream stream) except -1

@cython.locals(layout=uint64_t, axis=int)
cdef uint64_t hash_of_layout(Py_buffer* buffer, dtype) except? 0
@cython.locals(use=Use)
cdef Use new_use(argument, str label, bint reads, bint writes, size_t at)
