"""torch's tracers either keep a call or refuse it. tests/test_routes.py has each route to a launch."""

import numpy as np
import pytest

import icffi
from icffi import ops

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(params=["export", "strict export", "make_fx", "fake make_fx", "aot_function", "jit.trace"])
def trace(request, torch):
    from torch._functorch.aot_autograd import aot_function
    from torch.fx.experimental.proxy_tensor import make_fx

    def exported(function, x, strict):
        module = type("Model", (torch.nn.Module,), {"forward": lambda self, x: function(x)})()
        return torch.export.export(module, (x,), strict=strict).module()

    def ahead_of_time(function, x):
        traced = aot_function(function, lambda graph, inputs: graph)
        traced(x)
        return traced

    torch.compiler.reset()
    return {
        "export": lambda function, x: exported(function, x, False),
        "strict export": lambda function, x: exported(function, x, True),
        "make_fx": lambda function, x: make_fx(function)(x),
        "fake make_fx": lambda function, x: make_fx(function, tracing_mode="fake")(x),
        "aot_function": ahead_of_time,
    }.get(request.param) or request.getfixturevalue("jit_trace")


@pytest.mark.parametrize("what", ["op", "reduction", "kernel"])
def test_a_call_is_kept_or_refused(lib, torch, target, trace, what, request):
    icffi.interop.torch.register(lib)

    def through_kernel(x):
        y = torch.zeros_like(x)
        lib.saxpy(x, y, 2.0)
        return y

    model = {"op": lambda x: ops.mul(x, 2.0) + 0, "reduction": lambda x: x * 0 + ops.sum(x)}.get(
        what, through_kernel
    )
    ones = torch.ones(2, device=target)
    if "aot" not in request.node.name and "jit" not in request.node.name:
        assert trace(model, ones)(5 * ones).tolist() == [10, 10]
    else:
        with pytest.raises(
            icffi.Error, match="no plain memory" if "aot" in request.node.name else "traced by"
        ):
            trace(model, ones)


def test_a_custom_op_around_a_kernel_is_traced(lib, torch, target, trace):
    @torch.library.custom_op("icffi_tests::reverse", mutates_args=())
    def reverse(x: torch.Tensor) -> torch.Tensor:
        out = torch.empty_like(x)
        lib.reverse(x, out)
        return out

    reverse.register_fake(torch.empty_like)
    traced = trace(lambda x: reverse(x) + 1, torch.ones(2, device=target))
    assert traced(torch.arange(2.0, device=target)).tolist() == [2, 1]


@pytest.mark.parametrize("use", ["from_dlpack", "to_device", "copy_to", "HostIn"])
def test_other_uses_of_a_traced_tensor_are_refused(cpu_lib, torch, jit_trace, use):
    own = icffi.zeros(1)
    function = {
        "copy_to": own.copy_to,
        "HostIn": lambda x: cpu_lib.spread(own, [own], x, None),
    }.get(use) or getattr(icffi, use)
    with pytest.raises(icffi.StateError, match=r"torch\.jit\.trace"):
        jit_trace(lambda x: (function(x), x + 1)[1], torch.ones(1))


@pytest.mark.parametrize("use", ["call", "bound", "fill", "copy_from"])
def test_a_device_array_that_shares_a_tensor_counts_as_that_tensor(lib, torch, target, use):
    from torch.fx.experimental.proxy_tensor import make_fx

    tensor = torch.ones(2, device=target)
    shared = icffi.from_dlpack(tensor)
    write = {
        "call": lambda: lib.saxpy(shared, shared, 1.0),
        "bound": lib.saxpy.bind(shared, shared, 1.0),
        "fill": lambda: shared.fill(2),
        "copy_from": lambda: shared.copy_from(np.float32([2, 2])),
    }[use]
    with pytest.raises(icffi.StateError, match="cannot be traced by"):
        make_fx(lambda x: (write(), x + tensor)[1])(tensor)
    loss = (torch.ones_like(tensor).requires_grad_() * tensor).sum()
    write()
    assert tensor.tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
