"""Compiles one source: with the lines that export its bare kernels, or as a stub if it is left out."""

import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

from icffi.errors import BuildError
from icffi.toolchain import bare, double_bytes, only
from icffi.toolchain.compiler import Compiler, Settings
from icffi.toolchain.diagnostics import summarize
from icffi.toolchain.options import Request
from icffi.toolchain.process import ToolError
from icffi.toolchain.sources import is_cuda


class SourceCompiler:
    def __init__(self, request: Request, compiler: Compiler, is_users: Callable[[str], bool]) -> None:
        self._request, self._compiler, self._is_users = request, compiler, is_users

    def further_instances(self, source: str) -> tuple[str, ...]:
        """Those that were asked for after the library was loaded, if their template is this file's."""
        source_id, names = self._request.instances
        return names if source_id == bare.source_id(source) else ()

    def compile(self, source: str, output: Path, place: Path) -> Sequence[str]:
        """As Compiler.compile. `place` is a folder that holds `output.parent`."""
        double_bytes.check(source)
        code, target, settings = only.read_code(source), self._request.target, self._request.settings
        try:
            words = only.limits(code)
        except BuildError as error:
            raise BuildError(f"{source}: {error}") from None
        arch = only.narrow(words, target, settings.arch)
        if arch is None:
            stub = place / "absent.cu"
            stub.write_text(
                only.stub(code, words, target, settings.arch, settings.instantiate), encoding="utf-8"
            )
            return self._compiler.compile(stub, output, settings._replace(arch=settings.arch[-1:]))
        settings = settings._replace(arch=arch)
        if is_cuda(source) and (settings.instantiate or bare.may_need_surroundings(code)):
            return self._compile_surrounded(source, code, output, settings)
        return self._compiler.compile(Path(source), output, settings)

    def _compile_surrounded(self, source: str, code: str, output: Path, settings: Settings) -> Sequence[str]:
        further = self.further_instances(source)
        preprocessed = self._compiler.preprocess(Path(source), _folder_beside(output, "scan"), settings)
        wanted = further or settings.instantiate
        before, after = bare.surroundings(source, preprocessed, self._is_users, wanted, bool(further))
        try:
            return self._compiler.compile(Path(source), output, settings._replace(before=before, after=after))
        except ToolError as error:
            if not after or "#line" in after:  # A wrong template argument is the user's to hear of.
                raise
            reason = summarize(error.output, self._is_users)
        # If the file does not compile alone either, that error is the clearer.
        alone = _folder_beside(output, "alone") / output.name
        headers = self._compiler.compile(Path(source), alone, settings)
        problem = (
            f"{source} compiles, but not with the lines that export its kernels and variables:\n{reason}"
        )
        if len(self._request.sources) == 1 and not only.has_wrappers(code):
            raise BuildError(problem)
        warnings.warn(problem, stacklevel=1)  # Its library's wrappers do not need them.
        alone.replace(output)
        return headers


def _folder_beside(output: Path, purpose: str) -> Path:
    folder = output.parent.with_name(f"{output.parent.name}-{purpose}")
    folder.mkdir()
    return folder


def check_instances(library: Path, wanted: Sequence[str]) -> None:
    """Each file exports the instances of its own templates, so only the library shows one that none has."""
    content = library.read_bytes() if wanted else b""
    for name in wanted:
        if not re.search(rb"(?<!\w)" + re.escape(name.encode()) + b"\0", content):
            raise BuildError(
                f"instantiate has {name}, but no source defines a __global__ template of that name"
            )
