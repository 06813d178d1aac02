"""Library: the kernels of one shared object, by name."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from icffi.abi import instances
from icffi.abi.shared_object import SharedObject, open_library
from icffi.abi.signature import as_python_reads
from icffi.errors import LoadError, UnknownKernelError
from icffi.launch.library_files import map_file

if TYPE_CHECKING:
    from icffi.launch.kernel import Kernel
    from icffi.launch.python_types import Types
    from icffi.launch.variables import Globals, Variables
    from icffi.toolchain.options import Request

_libraries: dict[tuple[SharedObject, bool], Library] = {}


class AbsentKernel:
    """Looks up like a kernel, so that a module can name one that this machine lacks."""

    def __init__(self, name: str, reason: str) -> None:
        self.__doc__ = f"{name} is absent here: {reason}"

    def __repr__(self) -> str:
        return f"<icffi.Kernel: {self.__doc__}>"

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        raise LoadError(self.__doc__)

    submit = bind = __getitem__ = __call__


class Library:
    """`lib.name`, `lib.icffi_name` and `lib["name"]` are the same kernel. Make one with icffi.load."""

    # A public attribute hides the kernel of its name, so what only this package uses is private.

    def __init__(self, shared_object: SharedObject, takes_host_arrays: bool) -> None:
        self._takes_host_arrays = takes_host_arrays
        self._shared_object = shared_object
        self._kernels: dict[str, Any] = {}
        self.description = shared_object.description
        self.path = shared_object.path
        self.target = self.description.target
        self._request: Request | None = None  # how it was built, if it was loaded from sources

    @cached_property
    def _absent(self) -> dict[str, str]:
        """Why each absent kernel is: left out of the build, or limited to other GPUs than this machine's."""
        absent = dict(self.description.absent)
        if self.target == "cuda" and self.description.limits:
            from icffi.toolchain import gpus, only

            here = [f"sm_{number}" for number in gpus.architectures()]
            for name, words in self.description.limits.items():
                if here and only.narrow(words, "cuda", here) is None:
                    limit = f"its source has ICFFI_ONLY({', '.join(words)})"
                    absent.setdefault(name, f"{limit} and this machine has {', '.join(here)}")
        for name, members in self.description.overloads.items():
            if all(member in absent for member in members):
                absent[name] = absent[members[0]]
        return absent

    @cached_property
    def _present(self) -> dict[str, None]:
        names = sorted([*self.description.kernel_names, *self.description.overloads])
        return dict.fromkeys(name for name in names if name not in self._absent)

    @property
    def names(self) -> list[str]:
        """The kernels and overload sets that can be called here, sorted, without the prefix."""
        return list(self._present)

    @cached_property
    def types(self) -> Types:
        """A class for each struct and enum that the kernels take."""
        from icffi.launch.python_types import Types

        return Types(map(self.description.signature, self.description.kernel_names))

    @cached_property
    def _variables(self) -> Variables:
        from icffi.launch.variables import variables_of

        return variables_of(self._shared_object)

    @cached_property
    def globals(self) -> Globals:
        """Its __constant__, __device__ and __managed__ variables, to read and to assign."""
        from icffi.launch.variables import Globals

        return Globals(self._variables)

    def _has_built(self, instance: str) -> bool:
        return instance in self._kernels or instance in self._present or instance in self._absent

    def _adopt(self, path: Path, names: Sequence[str]) -> None:
        """Takes in template instances that were built after this library."""
        other = library_over(open_library(path), self._takes_host_arrays)
        self._variables.adopt(other._shared_object)
        for name in names:
            self._kernels.setdefault(name, other[name])

    @cached_property
    def _respelt(self) -> dict[str, str]:
        names = (*self._present, *self._absent, *self.description.templates)
        spellings = instances.short_names(names) | {as_python_reads(name): name for name in names}
        return spellings | {name: name for name in names}

    def _plain(self, name: str) -> str:
        if name in self._present or name in self._absent:
            return name
        name = instances.canonical(name if name in self._respelt else name.removeprefix("icffi_"))
        return self._respelt.get(name, name)

    def __contains__(self, name: object) -> bool:
        plain = self._plain(name) if isinstance(name, str) else None
        return plain in self._present or plain in self.description.templates

    def __iter__(self) -> Iterator[str]:
        return iter(self._present)

    def __len__(self) -> int:
        return len(self._present)

    def __getitem__(self, name: str) -> Kernel:
        plain = self._plain(str(name))
        if plain not in self._kernels:
            self._kernels.setdefault(plain, self._make(plain))
        kernel: Kernel = self._kernels[plain]
        return kernel

    def _make(self, name: str) -> Any:
        from icffi.launch.dispatch import Plan
        from icffi.launch.kernel import Kernel
        from icffi.launch.templates import KernelTemplate
        from icffi.launch.wording import suggestion

        if name in self._absent:
            return AbsentKernel(name, self._absent[name])
        template = self._plain(name.partition("<")[0])
        if name not in self._present and template in self.description.templates:
            if "<" not in name:
                return KernelTemplate(self, name)
            owner = KernelTemplate(self, template) if template in self._present else self[template]
            return owner[instances.split(name)[1]]  # type: ignore[index]
        if name not in self._present:
            alike = [repr(each) for each in self._respelt if instances.is_named_by(each, name)]
            hint = (
                f": write one of {', '.join(alike)} in brackets" if alike else suggestion(name, self._respelt)
            )
            raise UnknownKernelError(f"{self!r} has no kernel {name!r}{hint}")
        members = [each for each in self.description.overloads.get(name, [name]) if each not in self._absent]
        signatures = map(self.description.signature, members)
        return Kernel(
            self, name, [Plan(self._shared_object, each, self._takes_host_arrays) for each in signatures]
        )

    def __getattr__(self, name: str) -> Kernel:
        if name.startswith("__") or "description" not in vars(self):
            raise AttributeError(name)
        vars(self)[name] = kernel = self[name]  # The next lookup does not come here.
        return kernel

    def __dir__(self) -> list[str]:
        names = [
            name for name, whole in self._respelt.items() if whole not in self._absent and name.isidentifier()
        ]
        return sorted({*super().__dir__(), *names, *(f"icffi_{name}" for name in names)})

    def _ipython_key_completions_(self) -> list[str]:
        return self.names

    def __repr__(self) -> str:
        names = [*self.names, *(f"{name}<...>" for name in self.description.templates)]
        shown = ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
        return f"<icffi.Library for {self.target}: {shown or 'no kernels'}>"


def library_over(shared_object: SharedObject, takes_host_arrays: bool) -> Library:
    """The same one each time."""
    key = shared_object, takes_host_arrays
    if key not in _libraries:
        map_file(shared_object)
        _libraries.setdefault(key, Library(*key))
    return _libraries[key]
