"""Keeps CUDA's libraries out of the cpu target, where a call would fail and leave its output unwritten."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from icffi.abi.binary import Elf
from icffi.errors import BuildError

# Whole names, since a project's own cublas_helpers.h may well hold the cpu target's version.
HEADER = re.compile(
    r"""(?: cublas(?:_v2|_api|Lt|Xt|Mp)? | cufft(?:Xt|w|Mp)? | curand(?:_kernel|_mtgp32_host)?
          | cusolver(?:Dn|Sp|Rf|Mg|Mp|_common) | cusparse(?:_v2|Lt)? | cudss | cutensor(?:Mg)?
          | cudnn(?:_v\d+|_frontend|_backend|_graph|_(?:ops|cnn|adv)(?:_infer|_train)?)?
          | npp(?:core|defs|i|s)? | nccl | nvjpeg | nvshmem | cufile | nvblas
        )\.h""",
    re.VERBOSE,
)
_FAMILIES = "cublas|cufft|curand|cusolver|cusparse|cudss|cutensor|cudnn|npp|nccl|nvjpeg|nvshmem|cufile"
_NAME = re.compile(
    rf"""(?:lib)?
        (?: cuda | cudart | cudadevrt | culibos | nvblas | nvrtc | nvJitLink | nppc | npps
          | nppi(?:al|cc|dei|f|g|m|st|su|tc) | (?:{_FAMILIES})(?:Lt|Mg|Mp|w|_host)? )
        (?:_static(?:_nocallback)?)? (?:-[0-9a-f]{{8}})? (?:\.a|\.so[.\d]*)?""",  # auditwheel adds the hash
    re.VERBOSE,
)
_UNDEFINED_CALL = re.compile(
    rf"undefined (?:reference to .|symbol: )((?:cu|nvrtc|(?:{_FAMILIES})[is]?)[A-Z]\w*)"
)
_DEVICE_CODE = {b".nv_fatbin", b"__nv_relfatbin"}
_REMEDY = "Keep its use under #ifndef ICFFI_TARGET_CPU, or limit the file with ICFFI_ONLY(cuda)"


def is_named(library: str) -> bool:
    """Whether a library's name or path is that of one of CUDA's."""
    return bool(_NAME.fullmatch(os.path.basename(library)))


def refuse_undefined_call(linker_output: str) -> None:
    if call := _UNDEFINED_CALL.search(linker_output):
        place = re.search(rf"^(?:\S*ld\S*: )?(/.*:\d+): {re.escape(call[0])}", linker_output, re.MULTILINE)
        where = f"{place[1]}: error: " if place else ""
        raise BuildError(f"{where}the cpu target cannot run a GPU library: {call[1]}. {_REMEDY}")


def _has_device_code(path: str | Path) -> bool:
    with open(path, "rb") as file:
        return not _DEVICE_CODE.isdisjoint(Elf(file).section_names())


def refuse_linked(library: Path, linked: Iterable[str], ldd_output: str) -> None:
    """For what came in another way: through a linker script or option, or behind a library of the user's."""
    archives = [path for path in linked if path.endswith(".a") and os.path.isfile(path)]
    needed = re.findall(r"^\t(.+?)(?: => (?:not found|(.+) \(0x\w+\))| \(0x\w+\))$", ldd_output, re.MULTILINE)
    culprits = [path for path in archives if is_named(path)]
    for name, found in needed:
        path = found or name
        if is_named(name) or (os.path.isabs(path) and _has_device_code(path)):
            culprits.append(path)
    if _has_device_code(library):
        culprits.append("an object or static library that nvcc compiled")
    if culprits:
        raise BuildError(
            f"the cpu target cannot run a GPU library: this build links {culprits[0]}. {_REMEDY}"
        )
