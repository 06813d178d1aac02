cimport cython
from libc.stdint cimport int64_t, uint32_t

from icffi.abi.c_types cimport View
from icffi.launch.call cimport Call, Slot
from icffi.launch.readers cimport Reader, Reading
from icffi.launch.shape_match cimport Pattern
from icffi.runtime.array cimport DeviceArray, DevicePointer, Resident
from icffi.runtime.work cimport Use

cdef class ArraySlot(Slot):
    cdef uint32_t codes[2]
    cdef uint32_t plain_code
    cdef int64_t lanes[2]
    cdef size_t alignment
    cdef bint reads, writes, is_untyped, is_flat, is_never_staged
    cdef object item, last_type
    cdef Reader last_reader
    cdef set checked_dtypes

    cdef int fill(self, value, char* at, Call call) except -1
    cdef int list_resident(self, Resident array, char* at, Call call) except -1
    @cython.locals(use=Use)
    cdef int fill_host(self, value, Reader reader, Reading* reading, keeper, char* at, Call call) except -1
    @cython.locals(axis=int)
    cdef int place_host(self, Reading* reading, char* at) except -1
    @cython.locals(reader=Reader, use=Use)
    cdef int fill_foreign(self, value, char* at, Call call) except -1
    cdef int fill_raw(self, value, char* at) except -1
    cdef int64_t lanes_for(self, View* view) except -1
    cdef int check(self, View* view, int64_t stride_unit, bint is_staged) except -1
    cdef int write(self, View* view, char* at) except -1
    @cython.locals(use=Use)
    cdef Use add_use(self, value, View* view, char* at, Call call)

cdef class BufferSlot(ArraySlot):
    cdef int fill_raw(self, value, char* at) except -1
    @cython.locals(lanes=int64_t)
    cdef int write(self, View* view, char* at) except -1

cdef class TensorSlot(ArraySlot):
    cdef int room, least_rank
    cdef bint has_strides, admits_any_strides, is_variadic
    cdef Pattern pattern
    cdef int64_t element_size
    cdef readonly object dtype

    cdef int fill(self, value, char* at, Call call) except -1
    @cython.locals(lanes=int64_t, dense=int64_t, axis=int, last=int)
    cdef int write(self, View* view, char* at) except -1
    cpdef tuple array_shape(self, tuple shape)

cdef class AnywhereSlot(Slot):
    cdef ArraySlot inner

    @cython.locals(use=Use)
    cdef int fill(self, value, char* at, Call call) except -1

cdef class TensorMapSlot(ArraySlot):
    cdef object map_class
    cdef TensorMapSlot for_reading

    @cython.locals(use=Use, inner=TensorMapSlot)
    cdef int fill(self, value, char* at, Call call) except -1
    cdef int write(self, View* view, char* at) except -1

cdef object _BufferDesc, _OWN, _ndarray

cdef inline int take(ArraySlot slot, View* view, char* at, Call call) except -1
@cython.locals(axis=int, other=int, stride=int64_t, smaller=int64_t, reach=int64_t)
cdef bint overlaps_itself(View* view, int64_t unit) noexcept
cdef str shape_and_strides(View* view)
