cimport cython

cdef int _threads

@cython.locals(piece=Py_ssize_t, pieces=Py_ssize_t, start=size_t, size=size_t)
cpdef copy(size_t destination, size_t source, size_t nbytes)
