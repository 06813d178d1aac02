# The parts of XLA's FFI that the handler uses, so that building icffi needs no jaxlib. XLA only ever appends
# to these structs. Each starts with its size and a list of extensions.
from libc.stdint cimport int64_t, uint32_t, uint64_t

cdef enum:
    METADATA_EXTENSION = 1
    INVALID_ARGUMENT = 3
    NOT_FOUND = 5
    INTERNAL = 13

cdef struct Version:
    size_t struct_size
    void* extensions
    int major
    int minor

cdef struct Metadata:
    size_t struct_size
    Version version
    uint32_t traits

cdef struct Extension:
    size_t struct_size
    int type
    void* next
    Metadata* metadata  # in a METADATA_EXTENSION

cdef struct ErrorRequest:
    size_t struct_size
    void* extensions
    const char* message
    int code

cdef struct StreamRequest:
    size_t struct_size
    void* extensions
    void* context
    void* stream

cdef struct ErrorDisposal:
    size_t struct_size
    void* extensions
    void* error

cdef struct MemoryRequest:
    size_t struct_size
    void* extensions
    void* context
    size_t size
    size_t alignment
    size_t data

cdef struct MemoryReturn:
    size_t struct_size
    void* extensions
    void* context
    size_t size
    size_t data

cdef struct Api:
    size_t struct_size
    void* extensions
    Version version
    void* internal
    void* (*create_error)(ErrorRequest*) noexcept nogil
    void* unused
    void (*destroy_error)(ErrorDisposal*) noexcept nogil
    void* also_unused
    void* (*get_stream)(StreamRequest*) noexcept nogil
    void* more_unused[4]
    void* (*allocate)(MemoryRequest*) noexcept nogil
    void* (*free)(MemoryReturn*) noexcept nogil

cdef struct Buffer:
    size_t struct_size
    void* extensions
    int dtype
    void* data

cdef struct Buffers:
    size_t struct_size
    void* extensions
    int64_t count
    void* types
    Buffer** items

cdef struct ArrayAttribute:
    int dtype
    size_t count
    uint64_t* data

cdef struct Attributes:
    size_t struct_size
    void* extensions
    int64_t count
    void* types
    void* names
    ArrayAttribute** items

cdef struct CallFrame:
    size_t struct_size
    Extension* extensions
    Api* api
    void* context
    int stage
    Buffers operands
    Buffers results
    Attributes attributes

ctypedef CallFrame* CallFramePointer
