"""Words a failing CUDA status, whether a wrapper or the runtime met it."""

from icffi.errors import CudaError

_NOT_INITIALIZED = 3
_NO_DRIVER = {34, 35, 803}
_NO_DEVICE = 100
# After one of these, every call in the context fails in the same way.
_FATAL = {214, 700, 702, 710, 714, 715, 716, 717, 718, 719}
_CAPTURE = range(900, 909)


def cuda_error(text: str, code: int, name: str) -> CudaError:
    message = f"{text} ({name})"
    if code in _FATAL:
        message += (
            ". Kernels run asynchronously, so the fault comes from one launched earlier. It is fatal to "
            "the CUDA context: restart the process. To find the kernel, run with ICFFI_SYNC=1 or under "
            "compute-sanitizer."
        )
    elif code == _NOT_INITIALIZED:
        message += (
            ". CUDA does not survive a fork: start worker processes with "
            "multiprocessing.get_context('spawn')."
        )
    elif code in _NO_DRIVER or code == _NO_DEVICE:
        message += ". `icffi doctor` shows the driver and the devices; ICFFI_TARGET=cpu runs without a GPU."
    elif code in _CAPTURE:
        message += ". While a graph is captured, nothing may wait for the stream or use the default one."
    return CudaError(message, code, name)
