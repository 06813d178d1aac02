"""Kernel calls inside torch.compile. A test's `target` is also the name of its torch device."""

import copy
import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest

import icffi

KERNELS = Path(__file__).parent / "kernels"


@pytest.fixture
def lib(lib, torch):
    torch.compiler.reset()
    return icffi.interop.torch.register(lib)


@pytest.fixture
def ramp(torch, target):
    return lambda n=6, **options: torch.arange(1.0, n + 1, device=target, **options)


@pytest.fixture
def compiled(torch):
    def compile_(function, **options):
        return torch.compile(function, **{"fullgraph": True, "backend": "aot_eager", **options})

    return compile_


@dataclasses.dataclass
class OwnStep:
    x: object
    y: object
    factor: float


def test_a_call_mutates_its_output_in_order_with_torch_ops(lib, ramp, compiled):
    def function(x, y):
        before = y * 1
        lib.saxpy(x + 1, y, 2.0)
        return before, y + 1

    y = ramp(3)
    before, after = compiled(function)(ramp(3), y)
    assert (before.tolist(), y.tolist(), after.tolist()) == ([1, 2, 3], [5, 8, 11], [6, 9, 12])


# Each adds 2 * x to y.
SPELLINGS = {
    "prefix": lambda lib, x, y: lib.icffi_saxpy(x, y, 2),
    "item": lambda lib, x, y: lib["saxpy"](x, y, 2.0),
    "keywords": lambda lib, x, y: lib.saxpy(y=y, a=2.0, x=x, block=64, stream=None),
    "overloads": lambda lib, x, y: lib.axpy(x, y, 2.0),
    "views": lambda lib, x, y: (lib.saxpy(x[:2], y[:2], 2.0), lib.saxpy(x[2:], y[2:], 2.0)),
    "dict": lambda lib, x, y: lib.step({"x": x, "y": y, "factor": -2.0, "sign": "minus"}),
    "dataclass": lambda lib, x, y: lib.step(OwnStep(x, y, 2.0)),
    "types": lambda lib, x, y: lib.step(lib.types.Step(x, y, -2.0, lib.types.Sign.minus)),
    "defaults": lambda lib, x, y: lib.step(lib.types.Step(x, y, 2.0)),
    "list": lambda lib, x, y: lib.spread(x, [y.clone(), y], (5.0, 2.0), None),
    "optional": lambda lib, x, y: lib.spread(x, (y,), [1.0], x),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_way_to_pass_arguments(lib, ramp, compiled, spelling):
    y = ramp()
    compiled(SPELLINGS[spelling])(lib, ramp(), y)
    assert y.tolist() == (3 * ramp()).tolist()


def test_a_module_that_holds_a_library_can_be_copied_and_compiled(lib, torch, ramp, compiled):
    class Reverse(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lib, self.kernel = lib, lib.reverse

        def forward(self, x):
            out = torch.empty_like(x)
            self.kernel(x, out)
            self.lib.saxpy(x, out, 10.0)
            return out

    assert compiled(copy.deepcopy(Reverse()))(ramp(3)).tolist() == [13, 22, 31]


def test_launch_keywords_and_a_64_bit_seed(lib, torch, target, compiled):
    def function(x):
        out = torch.empty(3, dtype=torch.int32, device=target)
        lib.probe(out, 0xFEDC << 48, grid=(len(x), 1), block=32)
        return out

    function = compiled(function, dynamic=True)
    assert [function(torch.empty(n)).tolist() for n in (5, 7)] == [[5, 32, 0xFEDC], [7, 32, 0xFEDC]]


def test_dynamic_shapes_and_sizes_as_scalars_compile_once(lib, torch, ramp, compiled):
    def function(x):
        y = torch.zeros_like(x)
        lib.saxpy(x, y, x.shape[0])
        return y

    function = compiled(function, dynamic=True)
    assert function(ramp(3)).tolist() == [3, 6, 9]
    with torch.compiler.set_stance("fail_on_recompile"):
        assert function(ramp(4)).tolist() == [4, 8, 12, 16]


@pytest.mark.parametrize("dynamic", [None, True])
def test_a_scalar_that_changes_is_not_frozen(lib, ramp, compiled, dynamic):
    function = compiled(lambda x, y, a: lib.saxpy(x, y, a), dynamic=dynamic)
    y = ramp(2)
    for a in (1.0, 10.0, 100.0):
        function(ramp(2), y, a)
    assert y.tolist() == [112, 224]


def test_one_function_given_two_kernels_calls_each(lib, ramp, compiled):
    function = compiled(lambda kernel, x, y: kernel(x, y))
    reversed_, copied = ramp(3), ramp(3) * 0
    function(lib.reverse, ramp(3), reversed_)
    function(lib.copy_bytes, ramp(3), copied)
    assert (reversed_.tolist(), copied.tolist()) == ([3, 2, 1], [1, 2, 3])


def test_a_result_can_size_a_tensor(lib, ramp, compiled):
    function = compiled(lambda x: x.new_ones(lib.half_length(x)), dynamic=True)
    assert [len(function(ramp(n))) for n in (6, 10)] == [3, 5]


def test_a_kernel_that_writes_no_array_is_not_dropped(lib, ramp, compiled):
    def function(x):
        lib.note(x)
        return x + 1

    before = lib.count_notes()
    function = compiled(function)
    function(ramp(4)), function(ramp(4))
    assert lib.count_notes() - before == 8


def test_the_schema_comes_from_the_description(lib, ramp):
    def arguments(kernel, *args):
        op, _ = icffi.interop.torch.op_for(kernel, *args)
        return str(op._schema).partition("(")[2]

    x, y = ramp(), ramp()
    assert arguments(lib.saxpy, x, y, 2.0) == "Tensor x, Tensor(a0!) y, Scalar a) -> ()"
    step = {"y": y, "x": x, "factor": 1}
    assert arguments(lib.step, step) == "Tensor(a0!) step_y, Tensor step_x, Scalar step_factor) -> ()"


@pytest.mark.parametrize("name", ["saxpy", "spread", "half_length"])
def test_opcheck(lib, torch, ramp, name):
    args = {
        "saxpy": (ramp(), ramp(), 2.0),
        "spread": (ramp(), [ramp(), ramp()], [1.0, 2.0], ramp()),
        "half_length": (ramp(),),
    }
    outcomes = torch.library.opcheck(*icffi.interop.torch.op_for(lib[name], *args[name]))
    assert set(outcomes.values()) == {"SUCCESS"}


def test_eager_calls_do_not_go_through_the_op(lib, torch, ramp):
    x, y = ramp(), ramp()
    op, leaves = icffi.interop.torch.op_for(lib.saxpy, x, y, 1.0)
    seen = []

    class Spy(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    with Spy():
        lib.saxpy(x, y, 1.0)
        op(*leaves)
    assert seen == [op]
    assert y.tolist() == (3 * x).tolist()


def test_inside_an_autograd_function(lib, torch, ramp, compiled):
    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            out = torch.empty_like(x)
            lib.reverse(x, out)
            return out

        @staticmethod
        def backward(ctx, grad):
            out = torch.empty_like(grad)
            lib.reverse(grad.contiguous(), out)
            return out

    x = ramp(3, requires_grad=True)
    compiled(lambda x, weights: (Reverse.apply(x) * weights).sum())(x, ramp(3)).backward()
    assert x.grad.tolist() == [3, 2, 1]


def test_refusals_are_those_of_an_eager_call(lib, ramp, compiled):
    function = compiled(lambda x, y: lib.saxpy(x, y * 1, 2.0) or lib.saxpy(x, y, 2.0))
    with pytest.raises(icffi.ArgumentTypeError, match="parameter x takes an array of float32"):
        function(ramp().double(), ramp())
    with pytest.raises(Exception, match="parameter y requires grad"):
        function(ramp(), ramp(requires_grad=True))


def find_saxpy():
    return icffi.load(KERNELS).saxpy


def test_an_unregistered_library_breaks_the_graph_and_says_why(lib, ramp, compiled, tmp_path):
    other = icffi.load(shutil.copy(lib.path, tmp_path / "other.so")).saxpy

    def function(x, y):
        other(x + 1, y, 2.0)
        return y + 1

    with pytest.raises(Exception, match=r"icffi\.interop\.torch\.register"):
        compiled(function)(ramp(2), ramp(2))
    assert compiled(function, fullgraph=False)(ramp(2), ramp(2)).tolist() == [6, 9]


def test_what_a_graph_cannot_hold_breaks_it_and_says_why(lib, ramp, compiled):
    def on_a_stream(x, y):
        lib.saxpy(x, y, 2.0, stream=0)
        return y + 1

    def with_numpy(x, y):
        lib.spread(x, [y], np.array([2], "float32"), None)
        return y + 1

    stream, own, factor = icffi.Stream(), icffi.to_device(np.array([1, 2], "float32")), np.float32(2)

    def with_objects(x, y):
        lib.saxpy(x, y, 0.0, stream=stream)
        lib.saxpy(own, y, factor)
        return y + 1

    def lazily(x, y):
        icffi.interop.torch.lazy_kernel(find_saxpy)(x, y, 2.0, stream=0)
        return y + 1

    with pytest.raises(Exception, match="drop stream="):
        compiled(on_a_stream)(ramp(), ramp())
    for function in (on_a_stream, with_numpy, with_objects, lazily):
        assert compiled(function, fullgraph=False)(ramp(2), ramp(2)).tolist() == [4, 7]


def test_a_library_that_is_first_loaded_during_tracing(run_python, target):
    run_python(f"""
        import icffi, torch

        def find(folder, name):
            return icffi.load(folder)[name]

        @torch.compile(fullgraph=True, backend="aot_eager")
        def function(x, y):
            import icffi.interop.torch
            icffi.interop.torch.lazy_kernel(find, {str(KERNELS)!r}, "saxpy")(x, y, 2.0)

        y = torch.ones(2, device={target!r})
        function(y + 1, y)
        assert y.tolist() == [5, 5]
    """)


def chain(lib, torch):
    def function(x):
        y = x.t().contiguous()
        lib.saxpy(y + 1, y, 2.0)
        sums = torch.zeros_like(x[0])
        lib.row_sums((x * 2).t(), sums)
        out = torch.empty_like(sums)
        lib.reverse(sums, out)
        return y + out[:, None]

    return function


def test_inductor_with_dynamic_shapes(lib, torch, ramp, compiled):
    function = compiled(chain(lib, torch), backend="inductor", dynamic=True)
    for rows in (3, 5):
        x = ramp(rows * 4).view(rows, 4)
        assert torch.equal(function(x), chain(lib, torch)(x))


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["cuda"], indirect=True)
def test_reduce_overhead_replays_the_kernels_from_a_cuda_graph(lib, torch, ramp, compiled):
    from torch._dynamo.utils import counters
    from torch._inductor.cudagraph_trees import get_manager

    skips = counters["inductor"]["cudagraph_skips"]
    function = compiled(chain(lib, torch), backend="inductor", mode="reduce-overhead")
    for offset in range(5):
        x = ramp(12).view(3, 4) + offset
        assert torch.equal(function(x), chain(lib, torch)(x))
    assert counters["inductor"]["cudagraph_skips"] == skips
    assert len(list(get_manager(0).get_roots())) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["cuda"], indirect=True)
def test_reduce_overhead_does_not_freeze_a_result(lib, torch, ramp, compiled):
    def function(x):
        y = torch.empty_like(x)
        lib.reverse(x, y)
        return y, lib.count_notes()

    function = compiled(function, backend="inductor", mode="reduce-overhead")
    for _ in range(4):
        lib.note(ramp())
        y, count = function(ramp(3))
        assert (y.tolist(), count) == ([3, 2, 1], lib.count_notes())
