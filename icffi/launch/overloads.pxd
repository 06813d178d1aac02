cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport uint64_t

from icffi.abi.c_types cimport View
from icffi.launch.handle cimport Handle
from icffi.launch.readers cimport Reader, Reading
from icffi.runtime.array cimport Resident

cdef enum:
    MOST_BRANCHES = 32
    MOST_LITERALS = 16
    MOST_DEPTH = 8

cdef struct Literal:
    int axis  # from the end if negative
    long size

@cython.final
cdef class Choice:
    cdef readonly tuple members
    cdef list signatures, givens, children, types
    cdef tuple names
    cdef Py_ssize_t position, best
    cdef int branches
    cdef uint64_t keys[MOST_BRANCHES]
    cdef Literal literals[MOST_LITERALS]
    cdef int literal_count
    cdef bint has_enums, has_structs, has_integers
    cdef dict detailed
    cdef object last_type
    cdef Reader last_reader

    @cython.locals(key=uint64_t, child=Choice)
    cdef Choice grow(self, value)
    cdef uint64_t key_of_foreign(self, value, Reader reader, int depth, list given) except? 0
    @cython.locals(reader=Reader, key=uint64_t)
    cdef uint64_t key_of(self, value, int depth, list given) except 0
    cdef object detail_of(self, value)
    cdef uint64_t with_detail(self, uint64_t key, detail, list given) except 0
    @cython.locals(key=uint64_t, layout=uint64_t, index=int, axis=int, last=int, is_record=bint)
    cdef uint64_t key_of_array(self, View* view, int depth, list given) except 0

@cython.final
cdef class Chooser:
    cdef list signatures
    cdef dict roots
    cdef Choice last_root
    cdef tuple last_names
    cdef Py_ssize_t last_count

    @cython.locals(choice=Choice)
    cdef int find_root(self, Py_ssize_t count, tuple names) except -1
    @cython.locals(choice=Choice, key=uint64_t, index=int)
    cdef Choice choose(self, PyObject** args, Py_ssize_t count, tuple names)

@cython.locals(bits=int)
cdef object widest_alike(number)

cdef dict _plain_types
cdef object _LaunchParams
