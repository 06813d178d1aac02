# The C structs that the compiled modules share.
from cpython.ref cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

cdef extern from "icffi/abi.h":
    ctypedef void* IcffiStream
    ctypedef struct IcffiLaunchParams:
        uint32_t grid_x, grid_y, grid_z, block_x, block_y, block_z
        uint64_t shared_mem_bytes
        IcffiStream stream
    ctypedef struct IcffiBufferDesc:
        void* ptr
        uint64_t len

# Where memory lies. The targets go by their DLPack device types.
cdef enum:
    HOST = 0  # the caller's own memory, which is staged
    CPU = 1
    CUDA = 2
    ROCM = 10
    MOST_AXES = 32

# Any array, as every reader reports it.
cdef struct View:
    size_t address
    int64_t count
    uint32_t code  # the dtype, as dtypes.dlpack_code packs it
    int item_size
    int kind
    int device
    int ndim
    bint read_only
    int64_t* shape
    int64_t* strides  # in items; null when C-contiguous
    PyObject* dtype  # the NumPy dtype if the array has one; borrowed

# Room for a View's shape and strides, where the array cannot lend its own.
cdef struct Axes:
    int64_t shape[MOST_AXES]
    int64_t strides[MOST_AXES]

# DLPack 1.x
cdef struct DLTensor:
    void* data
    int32_t device_type
    int32_t device_id
    int32_t ndim
    uint32_t dtype
    int64_t* shape
    int64_t* strides
    uint64_t byte_offset

cdef struct DLManagedTensor:
    DLTensor tensor
    void* manager
    void (*deleter)(DLManagedTensor*) noexcept nogil

cdef struct DLManagedTensorVersioned:
    uint32_t major
    uint32_t minor
    void* manager
    void (*deleter)(DLManagedTensorVersioned*) noexcept nogil
    uint64_t flags
    DLTensor tensor

cdef struct DLPackExchangeAPI:
    uint32_t major
    uint32_t minor
    DLPackExchangeAPI* previous
    void* unused[3]
    int (*borrow_tensor)(object, DLTensor*) except -1
    int (*current_stream)(int32_t, int32_t, size_t*) except -1

# Python source cannot spell a pointer type in a cast.
ctypedef char* Bytes
ctypedef void* Address
ctypedef size_t* Addresses
ctypedef int64_t* Extents
ctypedef PyObject* Borrowed
ctypedef PyObject** Objects
ctypedef View* ViewPointer
ctypedef Axes* AxesPointer
ctypedef IcffiLaunchParams* LaunchParamsPointer
ctypedef IcffiBufferDesc* BufferDescPointer
ctypedef DLTensor* TensorPointer
ctypedef DLManagedTensor* ManagedPointer
ctypedef DLManagedTensorVersioned* VersionedPointer
ctypedef DLPackExchangeAPI* ExchangePointer
