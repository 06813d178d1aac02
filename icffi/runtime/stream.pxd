cimport cython

from icffi.runtime.process cimport Py_IsInitialized

cdef class Stream

@cython.final
cdef class DeviceState:
    cdef readonly object backend
    cdef readonly int kind, index
    cdef readonly bint is_asynchronous
    cdef readonly Stream default_stream
    cdef bint is_only_device
    cdef dict side_streams, borrowed

    cpdef Stream side_stream(self, str purpose)
    @cython.locals(stream=Stream)
    cpdef Stream borrow(self, size_t handle)

@cython.final
cdef class Stream:
    cdef readonly DeviceState state
    cdef readonly size_t handle
    cdef readonly int priority
    cdef bint is_owned, is_durable
    cdef object event
    cdef dict spare
    cdef size_t spare_bytes
    cdef object __weakref__

    cpdef bint is_capturing(self) except -1
    @cython.locals(handle=size_t)
    cdef Stream or_capturing(self)
    cpdef mark(self)
    cpdef follow(self, Stream other)
    cdef follow_last_use(self, Stream other)
    @cython.locals(blocks=list)
    cdef size_t take_spare(self, size_t nbytes) except? 0
    @cython.locals(blocks=list)
    cdef recycle(self, size_t address, size_t nbytes)
    cpdef free_spare(self)

@cython.final
cdef class Scope:
    cdef readonly Stream stream
    cdef readonly DeviceState state
    cdef object pipeline
    cdef Scope parent
    cdef object owner
    cdef readonly object saved

    @cython.locals(scope=Scope)
    cdef object recorder(self)

cdef object _scope
cdef dict _states
cdef bytes _target_text
cdef int _target_kind
cdef size_t _largest_spare
cdef DeviceState _last_state

@cython.locals(stream=Stream)
cdef Stream wrap(DeviceState state, size_t handle)
cpdef Scope current_scope()
@cython.locals(scope=Scope)
cpdef object recorder()
@cython.locals(scope=Scope)
cpdef object leave_scope(owner)
@cython.locals(state=DeviceState)
cpdef DeviceState device_state(int kind, int index=*)
@cython.locals(text=cython.p_char)
cdef int default_kind() except -1
@cython.locals(scope=Scope, state=DeviceState, own=Stream)
cpdef Stream pick_stream(stream, device=*, target=*)
cpdef size_t handle_of(stream) except? 0
