cimport cython

from icffi.runtime.host_claims cimport Claim
from icffi.runtime.stream cimport Stream
from icffi.runtime.work cimport Use

@cython.locals(use=Use)
cdef Use use_of(array)
@cython.locals(own=Claim)
cdef Claim claim_now(Use use, bint writes, Stream stream)
@cython.locals(use=Use)
cpdef wait_until_valid(array, int kind)
