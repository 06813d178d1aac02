"""Every check holds on every route to a launch, also for a call that has passed before."""

import os
from contextlib import contextmanager

import numpy as np
import pytest

import icffi
from icffi import ops
from icffi.abi import mirror

# Each takes the kernel y = 2 x and its torch tensors, and returns a function that runs it.


def recorded(kernel, x, y):
    with icffi.Pipeline() as pipe:
        kernel(x, y, 2.0)
    return pipe


def nested(kernel, x, y):
    inner = recorded(kernel, x, y)
    with icffi.Pipeline() as outer:
        inner.run()
    return outer.run


def compiled(kernel, x, y):
    import torch

    torch.compiler.reset()
    icffi.interop.torch.register(kernel.library)
    function = torch.compile(lambda x, y: kernel(x, y, 2.0), backend="aot_eager", fullgraph=True)
    return lambda: function(x, y)


def through_jax(kernel, x, y, jits=False):
    import torch

    jax = pytest.importorskip("jax")
    function = icffi.interop.jax.wrap(kernel)
    scale = jax.jit(lambda x, y: function(x, y, 2.0)) if jits else lambda x, y: function(x, y, 2.0)
    device = jax.devices(kernel.library.target)[0]
    return lambda: y.copy_(
        torch.tensor(np.asarray(scale(*jax.device_put([x.cpu().numpy(), y.cpu().numpy()], device))))
    )


ROUTES = {
    "call": lambda kernel, x, y: lambda: kernel(x, y, 2.0),
    "keywords": lambda kernel, x, y: lambda: kernel(x, factor=2.0, out=y, stream=icffi.Stream()),
    "submit": lambda kernel, x, y: lambda: kernel.submit(x, y, 2.0).wait(),
    "bound": lambda kernel, x, y: kernel.bind(x, y, 2.0),
    "pipeline": lambda kernel, x, y: recorded(kernel, x, y).run,
    "submitted pipeline": lambda kernel, x, y: lambda pipe=recorded(kernel, x, y): pipe.submit().wait(),  # noqa: B008
    "nested pipeline": nested,
    "op": lambda kernel, x, y: lambda: ops.mul(x, 2.0, out=y),
    "replayed op": lambda kernel, x, y: lambda: ops.mul(a=x, b=2.0, out=y),
    "torch.compile": compiled,
    "JAX": through_jax,
    "jax.jit": lambda kernel, x, y: through_jax(kernel, x, y, jits=True),
}
JAX_ROUTES = {"JAX", "jax.jit"}


@contextmanager
def other_layout(torch, x, y):
    mirror.TABLE[0] += 8
    try:
        yield
    finally:
        mirror.TABLE[0] -= 8


@contextmanager
def other_dtype(torch, x, y):
    x.data = x.int()
    yield


@contextmanager
def other_size(torch, x, y):
    x.resize_(3)
    yield


@contextmanager
def requires_grad(torch, x, y):
    x.requires_grad_()
    yield


@contextmanager
def negated(torch, x, y):
    torch._C._set_neg(x, True)
    yield


@contextmanager
def freed(torch, x, y):
    x.untyped_storage().resize_(0)
    yield


@contextmanager
def broadcast_output(torch, x, y):
    y.as_strided_((4,), (0,))
    yield


# What spoils a call, the error, and the routes that the fault cannot reach.
CHECKS = {
    "layout": (other_layout, icffi.AbiError, "LaunchParams size|ABI layout", ()),
    "dtype": (other_dtype, icffi.Error, "float32|changed shape", ()),
    "size": (other_size, icffi.ArgumentValueError, r"has 3|\(3,\)|changed shape", ()),
    "gradient": (requires_grad, icffi.ArgumentValueError, r"requires grad.*detach\(\)", JAX_ROUTES),
    # torch.compile resolves the first itself, and cannot trace the second.
    "negation": (negated, icffi.ArgumentValueError, "resolve_neg", {*JAX_ROUTES, "torch.compile"}),
    "freed": (freed, icffi.ArgumentValueError, "no memory", {*JAX_ROUTES, "torch.compile"}),
    "overlap": (
        broadcast_output,
        Exception,
        "contiguous|share memory|changed shape|single memory",
        JAX_ROUTES,
    ),
}
CASES = [(route, check) for route in ROUTES for check, (*_, exempt) in CHECKS.items() if route not in exempt]


@pytest.fixture
def warm(builtin, torch, target):
    def run_thrice(route):
        x, y = torch.ones(4, device=target), torch.zeros(4, device=target)
        run = ROUTES[route](builtin.scale_f32, x, y)
        for _ in range(3):
            y.zero_()
            run()
            assert y.tolist() == [2] * 4
        return run, x, y.zero_()

    return run_thrice


@pytest.mark.parametrize(("route", "check"), CASES)
def test_a_check_holds(warm, torch, route, check):
    spoil, error, words, _ = CHECKS[check]
    # A compiled program wraps what is raised inside it.
    is_wrapped = route == "jax.jit" or (route, check) in [("JAX", "size"), ("torch.compile", "gradient")]
    run, x, y = warm(route)
    with spoil(torch, x, y), pytest.raises(Exception if is_wrapped else error, match=words):
        run()
    assert not y.any()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("route", sorted(ROUTES.keys() - JAX_ROUTES - {"torch.compile"}))
@pytest.mark.parametrize("tracer", ["jit.trace", "make_fx", "pre_dispatch"])
def test_a_tracer_keeps_the_call_or_is_refused(warm, builtin, torch, route, tracer, request):
    from torch.fx.experimental.proxy_tensor import make_fx

    run, x, y = warm(route)

    def model(x):
        run()
        return x + y

    trace = (
        request.getfixturevalue("jit_trace")
        if tracer == "jit.trace"
        else lambda f, x: make_fx(f, pre_dispatch=tracer != "make_fx")(x)
    )
    icffi.interop.torch.register(builtin)
    if tracer != "jit.trace" and route in ("call", "op", "replayed op"):
        traced = trace(model, x)
        y.zero_()
        assert torch.equal(traced(x), 3 * x)
        return
    with pytest.raises(icffi.StateError, match="cannot be traced by"):
        trace(model, x)
    assert not y.any()


@pytest.mark.parametrize("route", sorted(ROUTES.keys() - JAX_ROUTES))
def test_autograd_notices_the_write(warm, route):
    run, _, y = warm(route)
    version = y._version
    run()
    assert y._version > version


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("target", ["cuda"], indirect=True)
@pytest.mark.parametrize("route", sorted(ROUTES.keys() - JAX_ROUTES - {"torch.compile"}))
def test_a_forked_child_is_told_to_spawn(warm, route):
    run, *_ = warm(route)
    if not (child := os.fork()):
        try:
            run()
        except icffi.CudaError as error:
            os._exit(0 if "spawn" in str(error) else 2)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
