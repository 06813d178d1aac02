"""KernelTemplate: a template of a __global__ function, whose instances are built as they are asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from icffi.abi import instances
from icffi.errors import ArgumentTypeError, BuildError, LoadError

if TYPE_CHECKING:
    from icffi.launch.kernel import Kernel
    from icffi.launch.library import Library
    from icffi.toolchain.options import Request


class KernelTemplate:
    """`lib.total["float", 4]` is the kernel total<float, 4>. An argument is C++ text, an integer, a bool,
    or a NumPy or torch dtype."""

    def __init__(self, library: Library, name: str) -> None:
        self.library, self.__name__ = library, name
        self._by_text: dict[str, Kernel] = {}
        self._made: set[Kernel] = set()
        self._watcher: Callable[[Kernel], None] | None = None

    def __repr__(self) -> str:
        return f"<icffi.KernelTemplate {self.__name__}>"

    def __reduce__(self) -> Any:
        return getattr, (self.library, self.__name__)

    def __call__(self, *args: Any, **keywords: Any) -> NoReturn:
        raise ArgumentTypeError(
            f'{self.__name__} is a template: give its arguments first, as in {self.__name__}["float", 4](...)'
        )

    submit = bind = __call__
    __iter__ = None  # Python would otherwise iterate by building instance 0, 1 and so on.

    def instance(self, arguments: Any) -> Kernel:
        text = repr(arguments)  # Unlike ==, it tells 1 from True.
        if text not in self._by_text:
            self._by_text[text] = self.build(arguments)[0]
        return self._by_text[text]

    __getitem__ = instance

    def watch(self, watcher: Callable[[Kernel], None]) -> None:
        """Tells `watcher` of each instance so far, and of each later one."""
        self._watcher = watcher
        for kernel in list(self._made):
            watcher(kernel)

    def build(self, *each_arguments: Any) -> list[Kernel]:
        """Several instances, from one run of the compiler: `lib.total.build(("float", 4), ("double", 2))`."""
        names = [
            instances.instance_of(self.__name__, each if isinstance(each, tuple | list) else [each])
            for each in each_arguments
        ]
        if missing := sorted({name for name in names if not self.library._has_built(name)}):
            self.library._adopt(self._built(missing), missing)
        kernels = [self.library[name] for name in names]
        self._made.update(kernels)
        if self._watcher is not None:
            for kernel in kernels:
                self._watcher(kernel)
        return kernels

    def _built(self, names: Sequence[str]) -> Path:
        from icffi.toolchain.builder import library_for

        request = self._request_for(names)
        if library_for(request).resolve() != self.library.path:
            raise LoadError(
                f"the sources have changed since they were loaded: load them again for {names[0]}"
            )
        source_id = self.library.description.templates[self.__name__][0].source_id
        try:
            return library_for(request._replace(instances=(source_id, tuple(names))))
        except BuildError as error:
            raise BuildError(_relevant_lines(str(error), names)) from None

    def _request_for(self, names: Sequence[str]) -> Request:
        """Refuses what would not behave as an instance that is built with the library does."""
        description, request = self.library.description, self.library._request
        ahead = f'list it in the build option instantiate = ["{names[0]}"]'
        if request is None:
            raise LoadError(f"{names[0]} is not in {self.library.path}, which came without sources: {ahead}")
        if description.is_defined_differently(self.__name__):
            raise LoadError(
                f"several files define a template {self.__name__}: name an instance of each with ICFFI_EXPORT"
            )
        spaces = {name.rpartition("::")[2]: each[0].space for name, each in description.variables.items()}
        written = [each.written_variable for each in description.templates[self.__name__]]
        if request.settings.rdc:  # It may then call another file's functions.
            written += [name for name, space in spaces.items() if space != "constant"]
        # Only a wrapper can run the host code that sets a constant.
        written = [
            name for name in written if name and (spaces.get(name) != "constant" or description.has_wrappers)
        ]
        written += self.library._variables.recorded
        if written:
            raise LoadError(
                f"{names[0]} may use the variable {written[0]}, and would have its own copy of that if it "
                f"were built now: {ahead}"
            )
        return request


def _relevant_lines(message: str, names: Sequence[str]) -> str:
    """An error in the arguments is placed in a line that icffi wrote, which is no use to quote."""
    first, *_, log = message.splitlines() * 2
    for name in names:
        if first.startswith(f"{name}:1: "):
            return f"{name}: {first.removeprefix(f'{name}:1: ')}\n{log}"
    return f"cannot build {', '.join(names)}: {message}"
