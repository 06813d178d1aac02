cimport cython
from cpython.ref cimport PyObject

from icffi.launch.dispatch cimport Plan
from icffi.launch.kernel cimport Kernel
from icffi.ops.operands cimport Operand
from icffi.ops.signatures cimport MOST_ARRAYS, CallKey

@cython.final
cdef class Launch:
    cdef Plan plan
    cdef bytes values
    cdef Py_ssize_t count
    cdef Py_ssize_t sources[MOST_ARRAYS]

    @cython.locals(index=Py_ssize_t)
    cdef int run(self, list arrays) except -1

@cython.final
cdef class Replay:
    cdef bytes text
    cdef list constants, questions, makers, launches, results

    @cython.locals(step=tuple)
    cdef bint suits(self, CallKey signature) except -1
    @cython.locals(step=tuple, launch=Launch)
    cdef object run(self, list arrays)

@cython.final
cdef class Recorder:
    cdef Replay replay
    cdef list arrays, unread, operands
    cdef object result
    cdef bint is_taken, is_spoiled

    cdef Py_ssize_t source_of(self, array) except -2
    cdef int note_operand(self, Operand operand) except -1
    cdef int note_question(self, ask, Operand operand, bint answer) except -1
    cdef int note_made(self, make, Operand like, array) except -1
    @cython.locals(launch=Launch, operand=Operand, position=Py_ssize_t, source=Py_ssize_t)
    cdef int note_launch(self, Kernel kernel, tuple arguments) except -1
    cdef int note_result(self, result) except -1

cdef dict _replays
cdef object _recorder, _SEEN

cdef Py_ssize_t index_in(list arrays, array) noexcept
@cython.locals(recorder=Recorder)
cdef Recorder take_recorder()
@cython.locals(signature=CallKey)
cpdef object call_op(function, tuple args, out, dict keywords)
@cython.locals(recorder=Recorder)
cdef object record(key, CallKey signature, function, tuple args, out, dict keywords)
