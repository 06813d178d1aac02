cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from icffi.launch.call cimport Call, Slot

cdef extern from "Python.h":
    dict PyObject_GenericGetDict(object, void*)
    PyObject** PySequence_Fast_ITEMS(object)

cdef extern from *:
    """
    #if PY_VERSION_HEX < 0x030C0000
    #define PyUnstable_Long_IsCompact(value) (Py_ABS(Py_SIZE(value)) <= 1)
    #define PyUnstable_Long_CompactValue(value) (Py_SIZE(value) * (Py_ssize_t)(value)->ob_digit[0])
    #endif
    #define is_one_digit(value) PyUnstable_Long_IsCompact((PyLongObject*)(value))
    #define digit_of(value) PyUnstable_Long_CompactValue((PyLongObject*)(value))
    """
    bint is_one_digit(PyObject*)
    int64_t digit_of(PyObject*)

cdef class NumberSlot(Slot):
    cdef object usual_type
    cdef bint is_float
    cdef int64_t lowest, highest

cdef bint put_quickly(NumberSlot slot, value, char* at) noexcept
cdef void put_integer(int64_t number, char* at, size_t size) noexcept
cdef bint put_float(double number, char* at, size_t size) noexcept

cdef class IntegerSlot(NumberSlot):
    cdef tuple limits

    cdef int fill(self, value, char* at, Call call) except -1
    @cython.locals(overflow=int, number=int64_t)
    cdef int64_t convert(self, value) except? -1

cdef class EnumSlot(IntegerSlot):
    cdef dict values

    cdef int64_t convert(self, value) except? -1

cdef class EncodedSlot(Slot):
    cdef object encode
    cdef tuple last

    @cython.locals(last=tuple)
    cdef int fill(self, value, char* at, Call call) except -1

cdef bint is_exact_as_double(value) except -1

cdef class SmallFloatSlot(EncodedSlot):
    cdef double smallest, largest
    cdef int dropped_bits
    cdef uint64_t bias_change, sign

    @cython.locals(number=double, magnitude=double, bits=uint64_t)
    cdef int fill(self, value, char* at, Call call) except -1

cdef class FloatSlot(NumberSlot):
    cdef EncodedSlot careful

    cdef int fill(self, value, char* at, Call call) except -1

cdef class StrSlot(Slot):
    cdef int fill(self, value, char* at, Call call) except -1
    cdef int fill_default(self, bytes default, char* at, Call call) except -1

cdef class OptionalSlot(Slot):
    cdef Slot inner

    cdef int fill(self, value, char* at, Call call) except -1

cdef class ItemsSlot(Slot):
    cdef Slot item
    cdef object dtype

    cdef object as_items(self, value, Call call)
    cdef int check_axes(self, array, lanes) except -1
    @cython.locals(index=Py_ssize_t)
    cdef int fill_items(self, items, char* at, Call call) except -1

cdef class FixedSlot(ItemsSlot):
    cdef Py_ssize_t length
    cdef bint takes_complex

    cdef int check_axes(self, array, lanes) except -1
    cdef int fill(self, value, char* at, Call call) except -1

cdef class SequenceSlot(ItemsSlot):
    cdef int fill(self, value, char* at, Call call) except -1

@cython.final
cdef class FieldSlot:
    cdef str name
    cdef object key
    cdef size_t offset
    cdef Slot slot
    cdef PyObject* number  # the slot, if it is a NumberSlot
    cdef bint is_required

    cdef inline int fill(self, PyObject* value, char* start, Call call) except -1

cdef class StructSlot(Slot):
    cdef list expected
    cdef dict by_name
    cdef bytes defaults
    cdef Py_ssize_t required, last_class_fields
    cdef object last_class
    cdef set checked

    cdef int fill(self, value, char* at, Call call) except -1
    @cython.locals(position=Py_ssize_t, index=Py_ssize_t, required=Py_ssize_t)
    cdef int fill_fields(self, dict given, char* at, Call call) except -1
    @cython.locals(field=FieldSlot)
    cdef PyObject* find(self, key, Py_ssize_t index, dict given) except? NULL

cdef object _DEFAULT, _FLOAT32
cdef set _NUMPY_INTEGERS
