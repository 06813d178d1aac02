cdef class Graph:
    cdef bint launch(self, size_t stream) except -1
