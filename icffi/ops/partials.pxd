cimport cython

from icffi.abi.c_types cimport View
from icffi.launch.array_slots cimport BufferSlot
from icffi.launch.call cimport Call, Slot
from icffi.launch.dispatch cimport Plan

cdef class ValuesSlot(Slot):
    cdef int fill(self, value, char* at, Call call) except -1

cdef class SpanSlot(BufferSlot):
    @cython.locals(low=size_t, high=size_t, span=View)
    cdef int write(self, View* view, char* at) except -1

cdef dict _plans

@cython.locals(call=Call, position=Py_ssize_t, frame=bytearray)
cdef bytes converted(Plan whole, tuple arguments, list positions)
@cython.locals(plan=Plan, index=Py_ssize_t, position=Py_ssize_t)
cdef Plan partial_plan(Plan whole, tuple positions, tuple spans)
cdef Slot span_slot(type_, str label)
