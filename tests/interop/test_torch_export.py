"""Programs that torch.export makes, saves and loads."""

import enum
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import icffi
from icffi import ops
from icffi.interop import forms, op_names

pytestmark = pytest.mark.filterwarnings("ignore")

SOURCE = """
#include <icffi.h>
using namespace icffi;
enum class Sign { plus, minus };

__global__ void shift_kernel(const float* x, float* y, float by, int64_t n) {
  for (int64_t i : grid_stride(n)) y[i] = x[i] + by;
}
ICFFI_EXPORT(bare, shift_kernel)

ICFFI_KERNEL(shift)(LaunchParams p, int by, Sign sign, InArray<float, "m n"> x, NewArray<float, "m n"> y) {
  int64_t n = x.size(0) * x.size(1);
  return launch(cover(p, n), shift_kernel, x.ptr, y.ptr, float(sign == Sign::plus ? by : -by), n);
}
"""


@pytest.fixture
def registered(target):
    return icffi.interop.torch.register(icffi.load_source(SOURCE))


def model(lib, torch, x):
    y = lib.shift(x.shape[0], sign=lib.types.Sign.minus, x=x * 2)
    z = torch.empty_like(y)
    lib.bare(y, z, 0.5, z.numel(), threads=z.numel())
    return ops.sum(ops.relu(z), axis=-1)


def expected(x):
    return (2 * x - len(x) + 0.5).relu().sum(-1)


def exported(function, torch, x, strict=False):
    module = type("Model", (torch.nn.Module,), {"forward": lambda self, x: function(x)})()
    rows = {0: torch.export.Dim("rows", min=2, max=1000)}
    return torch.export.export(module, (x,), dynamic_shapes=(rows,), strict=strict)


@pytest.mark.parametrize("strict", [False, True])
def test_dynamic_shapes(registered, torch, target, strict):
    program = exported(lambda x: model(registered, torch, x), torch, torch.ones(3, 4, device=target), strict)
    for each in (program, program.run_decompositions()):
        for rows in (2, 7):
            x = torch.arange(4.0 * rows, device=target).reshape(rows, 4)
            assert each.module()(x).tolist() == expected(x).tolist()


LOAD = """
import icffi, torch
from icffi.interop.torch import register
icffi.ops.register_with_torch()
for text in (None, {changed!r}, {source!r}):
    if text:
        register(icffi.load_source(text))
    try:
        print(torch.export.load({path!r}).module()(torch.full((5, 4), 3.0, device={target!r})).tolist())
    except RuntimeError:
        print('refused')
"""


def test_a_saved_program_needs_its_library_and_no_other(registered, torch, target, run_python, tmp_path):
    path = str(tmp_path / "model.pt2")
    torch.export.save(
        exported(lambda x: model(registered, torch, x), torch, torch.ones(3, 4, device=target)), path
    )
    changed = SOURCE.replace("int by", "int64_t by").replace("bare, ", "other, ")
    script = LOAD.format(changed=changed, source=SOURCE, path=path, target=target)
    done = run_python(script)
    assert done.stdout.splitlines() == ["refused", "refused", str([6.0] * 5)]
    assert "kernel shift, which is in no library so far" in done.stderr
    assert "kernel shift, which had another signature" in done.stderr


def test_a_value_and_a_call_that_writes_no_array(lib, torch, target):
    icffi.interop.torch.register(lib)
    x = torch.ones(4, 3, device=target)
    module = exported(lambda x: (lib.note(x), x + lib.half_length(x))[1], torch, x).module()
    before = lib.count_notes()
    assert module(x).unique().tolist() == [7]
    assert lib.count_notes() - before == 12


def test_what_a_graph_cannot_hold_is_refused(registered, torch, target):
    own = icffi.zeros(12)
    with pytest.raises(icffi.StateError, match=r"cannot be traced.*parameter y is neither"):
        exported(
            lambda x: registered.bare(x, own, 1.0, 12, threads=12), torch, torch.ones(3, 4, device=target)
        )


def test_a_library_that_is_not_registered_is_refused(on_cpu, torch):
    lib = icffi.load(Path(__file__).parents[2] / "examples/saxpy", defines={"NEVER_REGISTERED": 1})
    with pytest.raises(icffi.StateError, match=r"icffi\.interop\.torch\.register"):
        exported(lambda x: lib.saxpy(x, x + 1, 1.0), torch, torch.ones(3, 4))


Colour = enum.IntEnum("Colour", "red green")
LEAVES = st.none() | st.text() | st.binary() | st.integers() | st.sampled_from(Colour) | st.builds(set)


@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8))
def test_a_name_holds_its_form(value):
    form = forms.split([value], set, [])
    spelling = op_names.spell(form)
    assert (spelling.isidentifier(), spelling.isascii()) == (True, True)
    assert repr(op_names.read(spelling)) == repr(form)
