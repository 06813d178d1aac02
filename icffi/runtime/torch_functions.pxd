# Apart from torch_state.pxd, since only a C++ module may read `except +`.
ctypedef unsigned char (*Flag)(void* tensor) noexcept  # C++ returns a bool in one byte
ctypedef unsigned char (*KeyTest)(unsigned short key) noexcept
ctypedef size_t* (*Tangent)(void* implementation, size_t level, void* tensor) except +
ctypedef void (*Change)(void* tensor) except +
ctypedef void (*Describe)(void* tensor, void* description, bint read_only) except +
