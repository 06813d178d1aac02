cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport uint32_t

from icffi.abi.c_types cimport IcffiLaunchParams, View
from icffi.launch.allocators cimport Allocator
from icffi.launch.shape_match cimport Matcher, Occurrences
from icffi.runtime.memory cimport Memory
from icffi.runtime.stream cimport Stream
from icffi.runtime.work cimport Use, Work

cdef enum:
    MOST_ARGUMENTS = 257  # LaunchParams and description.MOST_PARAMETERS
    FRAME_ALIGNMENT = 128  # that of a CUtensorMap
    LAYOUT_WORDS = 24

ctypedef int (*CallFunction)(void* entry, int device, void** arguments) noexcept nogil
ctypedef int (*CallWithFunction)(void* entry, int device, void** arguments, void* allocator) noexcept nogil

@cython.locals(index=int, differences=uint32_t)
cdef bint layouts_differ(uint32_t* one, uint32_t* other) noexcept nogil

cdef class Call

cdef class Slot:
    cdef readonly object type
    cdef readonly str label
    cdef readonly size_t size

    cdef int fill(self, value, char* at, Call call) except -1
    cdef int fill_default(self, bytes default, char* at, Call call) except -1

@cython.final
cdef class Wrapper:
    cdef CallFunction function
    cdef CallWithFunction function_with
    cdef Matcher matcher
    cdef bint takes_host_arrays
    cdef void* entry
    cdef uint32_t* mirror_layout
    cdef uint32_t* library_layout
    cdef int count, kind
    cdef uint32_t offsets[MOST_ARGUMENTS]
    cdef object library, explain, watch

    cpdef int assert_layout(self) except -1

cdef class Call(Work):
    cdef Wrapper wrapper
    cdef char* frame
    cdef readonly int device
    cdef size_t handle
    cdef Stream stream
    cdef bint has_run, is_stream_chosen, has_own_arrays, needs_uses, is_recorded, is_in_foreign_context
    cdef int libraries, partners
    cdef list blocks, links, back_pointers, kept, made, also_written
    cdef dict conversions
    cdef Occurrences shaped
    cdef PyObject* allocator
    cdef bint has_device_lead
    cdef object written, failure
    cdef PyObject* written_reader
    cdef PyObject* asked_framework
    cdef size_t asked_stream

    @cython.locals(block=bytearray, start=size_t)
    cdef char* allocate(self, size_t nbytes) except NULL
    cdef int link(self, char* at, char* target) except -1
    cdef int add_back_pointer(self, size_t at) except -1
    cdef int keep(self, value) except -1
    cdef int convert_later(self, index, convert) except -1
    @cython.locals(index=Py_ssize_t)
    cdef void reset(self) noexcept
    cdef int meet_memory(self, Memory memory, bint writes) except -1
    @cython.locals(stream=Stream)
    cdef Stream chosen_stream(self)
    @cython.locals(stream=Stream, handle=size_t)
    cdef Stream running_stream(self)
    cdef int assert_layout(self) except -1
    cdef int refuse_place(self, View* view) except -1
    cdef int meet_stream(self, size_t stream) noexcept
    @cython.locals(index=int, status=int)
    cdef int invoke(self, size_t stream) except -1
    @cython.locals(start=size_t, size=size_t, new_start=size_t)
    cdef char* moved(self, Call copy, size_t address) except NULL
