cimport cython
from libc.stdint cimport uint32_t, uint64_t

from icffi.interop.xla_types cimport CallFrame
from icffi.launch.allocators cimport Allocator
from icffi.launch.call cimport FRAME_ALIGNMENT, MOST_ARGUMENTS, Call, CallFunction, CallWithFunction, Wrapper
from icffi.launch.dispatch cimport CHECK, STACK_BYTES, Plan
from icffi.launch.kernel cimport Kernel, PySequence_Fast_ITEMS
from icffi.launch.launch_keywords cimport Arguments
from icffi.runtime.array cimport DevicePointer
from icffi.runtime.stream cimport Stream
from icffi.runtime.work cimport Use

cdef extern from "<fenv.h>" nogil:
    ctypedef struct fenv_t:
        pass
    const fenv_t* FE_DFL_ENV
    int fegetenv(fenv_t*)
    int fesetenv(const fenv_t*)

ctypedef size_t (*TextFunction)(char*, size_t) noexcept nogil

# What this process knows of a kernel. A compiled program holds only the key.
cdef struct Known:
    uint64_t key
    Known* next
    CallFunction function
    CallWithFunction function_with
    TextFunction last_error
    void* entry
    uint32_t* mirror_layout
    uint32_t* library_layout
    const char* name
    bint is_on_gpu

# A frozen call is this, each argument's offset, the patches, and then the bytes that they patch.
cdef struct Header:
    uint64_t key
    uint64_t argument_count
    uint64_t patch_count
    uint64_t nbytes

cdef enum Source:
    LINK  # an offset into the same bytes
    OPERAND
    RESULT
    REQUEST  # for a NewArray that the wrapper allocates

cdef struct Patch:
    uint64_t at
    uint64_t source
    uint64_t value
    uint64_t alignment

ctypedef Known* KnownPointer
ctypedef Header* HeaderPointer
ctypedef Patch* PatchPointer
ctypedef uint64_t* Words

cdef enum:
    BUCKETS = 256

cdef Known* _known[BUCKETS]

cdef class StandInAllocator(Allocator):
    cdef str target

    cpdef object new(self, tuple shape, dtype, int device, Stream stream)

cdef Known* find(uint64_t key) noexcept nogil
@cython.locals(known=KnownPointer)
cdef int remember(uint64_t key, Wrapper wrapper, bytes name) except -1
cdef void* failure(CallFrame* frame, int code, const char* kernel, const char* text) noexcept nogil
cdef int call_on_cpu(Known* known, void** arguments) noexcept nogil
cdef enum:
    SCRATCH_OUTLIVED = -1

@cython.locals(status=int)
cdef int call_on_gpu(CallFrame* frame, Known* known, void** arguments) noexcept nogil
@cython.locals(index=size_t, address=size_t, status=int)
cdef void* run(CallFrame* frame, Known* known, Header* header, char* data) noexcept nogil
@cython.locals(known=KnownPointer, data=cython.p_char)
cdef void* handle(CallFrame* frame) noexcept nogil
