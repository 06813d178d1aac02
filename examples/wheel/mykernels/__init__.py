"""A package that ships its kernels already built."""

from pathlib import Path

import icffi

_built = Path(__file__).with_name("kernels.so")
# A checkout or an editable install has only the sources, so edits take effect there.
lib = icffi.load(_built if _built.exists() else _built.parent.parent / "kernels")
saxpy = lib.saxpy
