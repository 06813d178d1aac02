cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from icffi.abi.c_types cimport MOST_AXES

cdef extern from *:
    bint add_overflows "__builtin_add_overflow"(int64_t, int64_t, int64_t*)
    bint subtract_overflows "__builtin_sub_overflow"(int64_t, int64_t, int64_t*)
    bint multiply_overflows "__builtin_mul_overflow"(int64_t, int64_t, int64_t*)

cdef enum:
    VARIADIC_RANK = 16
    MOST_STEPS = 64

cdef enum Pass:
    PLAIN = 1  # a name that must equal its other occurrences
    BROADCAST = 2  # a name with #
    DERIVED = 4  # an expression, or any axis of a NewArray

cdef enum Operation:
    NUMBER
    NAME
    SIGNED
    UNSIGNED
    ADD
    SUBTRACT
    MULTIPLY
    DIVIDE
    FLOOR_DIVIDE
    REMAINDER

cdef struct Step:
    Operation operation
    int size  # of a parameter
    int64_t operand  # the number, the name's index, or the parameter's offset in the frame

cdef struct Word:
    int pass_  # 0 if it matches anything
    int name  # -1 if it has none
    bint is_variadic, broadcasts
    int first_step, step_count

# What a name stands for in this call. A plain name has one size.
cdef struct Binding:
    int source  # which of the call's arrays gave it, or -1
    int axis
    bint is_exact  # else only names with # have been seen
    int count
    int64_t sizes[VARIADIC_RANK]

cdef struct Occurrence:
    PyObject* pattern
    char* tensor

ctypedef Step* StepPointer
ctypedef Word* WordPointer
ctypedef Binding* BindingPointer
ctypedef Occurrence* OccurrencePointer

@cython.final
cdef class Pattern:
    cdef readonly str label
    cdef readonly object shape
    cdef Word words[MOST_AXES]
    cdef int count
    cdef size_t ndim_offset
    cdef bytearray steps

    cdef inline int ndim_of(self, char* tensor) noexcept

@cython.final
cdef class Occurrences:
    cdef Occurrence* items
    cdef int count, room

    cdef int add(self, PyObject* pattern, char* tensor) except -1
    @cython.locals(earlier=int)
    cdef str label_of(self, int index)

@cython.final
cdef class Matcher:
    cdef dict names, integers
    cdef bytearray storage
    cdef Binding* bindings
    cdef int name_count, passes

    @cython.locals(pattern=Pattern, word=WordPointer, index=int)
    cpdef Pattern pattern_for(self, type_, str label)
    @cython.locals(index=int, pass_=int)
    cdef int match(self, Occurrences arrays, char* frame) except -1
    @cython.locals(word=WordPointer, binding=BindingPointer, index=int, axis=int, count=int, spare=int, at=int, differs=int64_t)
    cdef int match_one(self, Occurrences arrays, int source, Pattern pattern, int pass_, char* frame) except -1
    @cython.locals(wanted=int64_t)
    cdef int match_expression(self, Occurrences arrays, int source, Pattern pattern, int index, int axis, char* frame) except -1
    @cython.locals(index=int, extra=int, size=int64_t, widens=bint)
    cdef bint broadcast(self, Binding* binding, int64_t* sizes, int count) noexcept
    @cython.locals(index=int, top=int, step=StepPointer, left=int64_t, right=int64_t, value=int64_t, overflows=bint)
    cdef int64_t evaluate(self, Occurrences arrays, Pattern pattern, int position, char* frame) except -1
    @cython.locals(index=int, ndim=int, word=WordPointer, binding=BindingPointer)
    cdef int shape_of(self, Occurrences arrays, Pattern pattern, char* frame, int64_t* sizes) except -1
    @cython.locals(binding=BindingPointer)
    cdef object disagreement(self, Occurrences arrays, axis, int source, int position, int64_t* sizes, int count)
    @cython.locals(binding=BindingPointer)
    cdef str values_in(self, Occurrences arrays, axis, char* frame)

@cython.locals(value=int64_t, unused=int)
cdef int64_t integer_at(char* at, int size, bint is_signed) noexcept
@cython.locals(index=int)
cdef tuple as_tuple(int64_t* sizes, int count)
