cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from icffi.abi.c_types cimport Axes, DLManagedTensor, DLManagedTensorVersioned, DLPackExchangeAPI, DLTensor, View
from icffi.runtime.process cimport Py_IsInitialized

# The exchange API's managed_tensor_from_py_object_no_sync, its second function.
ctypedef int (*ExportFunction)(object, DLManagedTensorVersioned**) except -1

@cython.final
cdef class Imported:
    cdef DLManagedTensor* managed
    cdef DLManagedTensorVersioned* versioned
    cdef View view

    @cython.locals(flags=uint64_t)
    cdef int read_versioned(self) except -1

@cython.locals(dense=int64_t, axis=int)
cdef void measure(View* view) noexcept
@cython.locals(axis=int, reach=int64_t, unit=int64_t)
cdef void find_bounds(View* view, int64_t stride_unit, size_t* low, size_t* high) noexcept
@cython.locals(bits=int)
cdef int read_tensor(DLTensor* tensor, bint is_padded, View* view) except -1
cdef object host_array(View* view, owner)
cdef DLPackExchangeAPI* exchange_api(array_type) except? NULL
cdef int kind_for(int device_type) noexcept
@cython.locals(imported=Imported)
cdef Imported import_array(array, stream)
@cython.locals(imported=Imported)
cdef Imported import_through(DLPackExchangeAPI* api, array)
@cython.locals(axis=int, dense=int64_t)
cdef object export_view(View* view, owner, bint is_versioned, bint is_copy)
cdef void drop(void* block, void* owner) noexcept with gil
cdef void delete_managed(DLManagedTensor* managed) noexcept nogil
cdef void delete_versioned(DLManagedTensorVersioned* versioned) noexcept nogil
cdef void destroy_capsule(PyObject* capsule) noexcept
