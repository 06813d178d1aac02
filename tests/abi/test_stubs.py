"""With the file from `icffi stubs`, mypy passes right calls and catches wrong ones."""

import os
import re
import sys

import pytest
from abi.support import additions, everything, run

from icffi.abi import stubs
from icffi.paths import PACKAGE
from icffi.testing import describe

SETUP = """
import array, ctypes, dataclasses
from typing import Any, assert_type
import numpy as np
import icffi
from icffi.testing import assert_abi
from mykernels import lib
from newkernels import lib as new

class Tensor:
    def __dlpack__(self, stream: int | None = None) -> object: ...
class CudaArray:
    __cuda_array_interface__: dict[str, object]
@dataclasses.dataclass
class Size:
    höhe: int
class Mirror(ctypes.Structure): ...

f32, f64 = np.zeros(4, np.float32), np.zeros(4, np.float64)
device: icffi.DeviceArray
pointer: icffi.DevicePointer
plan: icffi.Handle
tensor_map: icffi.TensorMap
raw, launch = icffi.BufferDesc(), icffi.LaunchParams()
parts, settings = [f32, f32], {"höhe": 1}
"""
RIGHT = """
lib.saxpy(f32, f32, 2.0)
lib.saxpy(device, pointer, a=2, grid=(1, 2), block=128, shared_mem=0, stream=None)
lib.icffi_saxpy(Tensor(), CudaArray(), np.float32(2))
lib["saxpy"](array.array("f"), bytearray(), 2.0)
lib.saxpy(launch, raw, raw, 2.0)
assert_type(lib.saxpy.submit(f32, f32, 2.0), icffi.Job)
assert_type(lib.saxpy.bind(f32, f32, 2.0), icffi.Pipeline)
lib.axpy(f64, f64, 2.0)
lib.scalars(True, 1.5, np.int64(1), 2, 2.5, 3.0, 1j, 2.0, f64)
lib.vectors((1, 2, 3), (1.0, 2.0, 3.0), (1.0, 2.0), (1, 2, 3, 4), (1.0, 2.0), (1.0,), f64)
lib.holders(None, parts, (1, 2), f32, device, f32, tensor_map, f64)
lib.holders(1.0, (f32, device), np.zeros(2, np.int32), f32, f32, f32, tensor_map, f64)
lib.buffers(f64, f32, device, None, f32)
assert_type(lib.results(lib.types.Mode.None_, "huge")[0], int)
assert_type(lib.results(7, 1)[1].y, float)
assert_type(lib.café(lib.types.Größe(1, lambda_=2, höhe=3, list=4)), int)
lib.café(settings), lib.café(Size(1)), lib.café(Mirror())
lib.icffi_lambda(1, block_=2, self=3, p=4, restrict=5, in_=6)
lib.icffi_names({}, 1, 2)
lib.hopper(f32)
np.zeros(len(lib), lib.types.Mixed.dtype)
assert "saxpy" in lib and "saxpy" in lib.names
assert_abi(lib, "abi.json")
assert_type(new.shaped(f32, f32, device, f32), Any)
new.shaped(f32, f32, f32, f32, seen=f64), new.shaped(launch, f32, f32, f32, f32, seen=None)
assert_type(new.sized(), tuple[Any | None, int])
new.sized(3, "auto", "text", 1.0), new.sized(rounding="auto_", out=f32)
assert_type(new.make_plan(3), icffi.Handle)
new.plan_size(plan), new.plan_size(plan, 1.0)
assert_type(new.first(f32), float)
assert_type(new.first_int32_t(device), int)
"""
WRONG = """
lib.saxpi(f32, f32, 2.0)
lib.saxpy(f32, f32)
lib.saxpy(f32, f32, b=2.0)
lib.saxpy(f64, f32, 2.0)
lib.saxpy([1.0], f32, 2.0)
lib.saxpy(1234, f32, 2.0)
lib.saxpy(None, f32, 2.0)
lib.saxpy(f32, f32, "2")
lib.saxpy(f32, f32, f32)
lib.saxpy(f32, f32, 2.0, block=1.5)
lib["saxpy"](f32, f32)
lib.saxpy.submit(f32)
lib.axpy(f32, f64, 2.0)
lib.declared(1.5, 1.5)
lib.vectors((1, 2), (1.0, 2.0, 3.0), (1.0, 2.0), (1, 2, 3, 4), (1.0, 2.0), (1.0,), f64)
lib.holders(None, [f64], (1, 2), f32, f32, f32, tensor_map, f64)
lib.results("slow", 1)
lib.results(1, 1, code=1)
lib.types.Mode.slow
lib.types.Größe(1, 2, 3, lost=4)
lib.café(1)
lib.types.Point
new.shaped(f32, f32, f32, f32, f64)
new.shaped(f32, f32, f32, f32, seen=f32)
new.shaped(f32, f32, f32, f64)
new.sized(label=b"text")
new.sized(rounding="up")
new.plan_size()
new.plan_size(3)
new.first(f64)
"""
# Reading the frameworks that icffi can work with would take mypy a minute.
CONFIG = """[mypy]
strict = True
disable_error_code = empty-body
[mypy-icffi.*]
follow_imports = silent
[mypy-torch.*,jax.*,cupy.*,cuda.*]
follow_imports = skip
follow_imports_for_stubs = True
"""


def test_mypy_tells_right_calls_from_wrong_ones(tmp_path):
    pytest.importorskip("mypy")
    program = SETUP + RIGHT + WRONG
    for name, library in {"mykernels": everything("cuda"), "newkernels": additions("cpu")}.items():
        (tmp_path / f"{name}.pyi").write_text(stubs.render(describe(library)), encoding="utf-8")
    (tmp_path / "use.py").write_text(program, encoding="utf-8")
    (tmp_path / "mypy.ini").write_text(CONFIG)
    (tmp_path / "icffi").symlink_to(PACKAGE)
    printed = run(sys.executable, "-m", "mypy", f"--cache-dir={os.devnull}", "use.py", cwd=tmp_path).stdout
    errors = re.findall(r"^(.*?):(\d+): error:", printed, re.MULTILINE)
    assert {file for file, _ in errors} == {"use.py"}, printed
    refused = {program.splitlines()[int(line) - 1] for _, line in errors}
    assert refused == set(WRONG.strip().splitlines()), printed
