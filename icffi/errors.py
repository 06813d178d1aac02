"""Every exception that icffi raises."""


class Error(Exception):
    """The base of all icffi errors."""


class AbiError(Error):
    """Python and a library disagree about a layout or a signature."""


class BuildError(Error):
    """The sources could not be compiled."""


class LoadError(Error):
    """A file could not be opened as an icffi library."""


class ArgumentTypeError(Error, TypeError):
    """An argument is missing, extra or of the wrong type. Nothing was launched."""


class ArgumentValueError(Error, ValueError):
    """An argument breaks a rule, or a wrapper's ICFFI_REQUIRE failed."""


class CudaError(Error):
    """The device runtime, or a library that a wrapper called, returned a failing status."""

    def __init__(self, message: str, code: int = 0, name: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.name = name


class KernelIndexError(Error, IndexError):
    """A kernel that was built with debug=True used an index out of range. The CUDA context is unharmed."""


class WaitTimeoutError(Error, TimeoutError):
    """A wait ran out of time. The work goes on, and may be waited for again."""


class StateError(Error, RuntimeError):
    """An object cannot do this now, as when a pipeline is run while it records."""


class UnknownKernelError(Error, AttributeError, KeyError):
    """A library has no kernel of that name."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would print its repr.
