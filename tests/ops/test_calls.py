"""What every op shares: kinds of array, out=, overlap, refusals, pipelines and very large arrays."""

import numpy as np
import pytest
from ops.support import assert_same, from_torch, random

import icffi
from icffi import ArgumentTypeError, ArgumentValueError, ops
from icffi.ops.libraries import family


def chain(x, w):
    """An op of each family."""
    normed, total = ops.rms_norm(ops.silu(x), w, residual=ops.mul(x, 0.5))
    codes, scales = ops.quantize(ops.add(normed, w), "1x128")
    return ops.sum(ops.transpose(ops.dequantize(codes, scales, "1x128")), 1), ops.softmax(total)


def expected(x, w):
    return [each.numpy() for each in chain(icffi.to_device(x), icffi.to_device(w))]


def assert_chain(results, x, w, to_numpy=np.asarray):
    for actual, wanted in zip(results, expected(x, w), strict=True):
        assert_same(to_numpy(actual), wanted)


@pytest.fixture
def inputs():
    return random((70, 200), seed=1), random(200, seed=2)


@pytest.fixture
def tensors(torch, target, inputs):
    return [torch.from_numpy(each.copy()).to(target) for each in inputs]


def test_numpy_in_numpy_out(target, inputs):
    x, w = inputs
    results = chain(np.asfortranarray(x), w)
    assert all(type(each) is np.ndarray for each in results)
    assert_chain(results, x, w)
    parent = np.zeros((70, 400), np.float32)
    view = parent[:, ::2]
    assert ops.add(x, np.float32(1), out=view) is view
    assert ops.mul(view, view, out=view) is view
    assert_same(view, (x + 1) ** 2)
    assert not parent[:, 1::2].any()


def test_a_device_array_decides_the_kind_of_the_result(target, inputs):
    x, w = inputs
    assert_same(ops.add(w, icffi.to_device(x)).numpy(), x + w)


def test_torch_in_torch_out(torch, tensors, inputs):
    results = chain(*tensors)
    assert all(type(each) is torch.Tensor and each.device == tensors[0].device for each in results)
    assert_chain(results, *inputs, from_torch)
    x = tensors[0].bfloat16()
    assert torch.equal(ops.cast(tensors[0], torch.bfloat16), x)
    assert torch.equal(ops.add(x, x), x + x)
    pairs, scales = ops.quantize(x, "mx", torch.float4_e2m1fn_x2)
    assert (pairs.shape, pairs.dtype, scales.dtype) == (
        (70, 100),
        torch.float4_e2m1fn_x2,
        torch.float8_e8m0fnu,
    )
    assert (ops.dequantize(pairs, scales, "mx") - x).abs().max() <= 1
    with pytest.raises(ArgumentTypeError, match="torch has no dtype float6_e2m3fn"):
        ops.cast(x, "float6_e2m3fn")


def test_shortcuts_refuse_as_the_ops_do(target):
    ints = icffi.zeros(4, "int32")
    for call, text in [
        (lambda: ops.add(ints, 0.5), "ops.add: .*scalar"),
        (lambda: ops.div(ints, ints), "ops.div: takes floats"),
    ]:
        with pytest.raises(ArgumentTypeError, match=text):
            call()
    with pytest.raises(ArgumentTypeError, match="takes an array"):
        ops.relu(2.0)


def test_torch_views(torch, tensors):
    x = tensors[0]
    for view in x.T, x[3:, 5:-1], x[::3, ::7], x[1].expand(4, 200), x.reshape(7, 10, 200).permute(2, 0, 1):
        assert torch.equal(ops.contiguous(view), view)
        assert torch.equal(ops.sub(view, view[0]), view - view[0])
        assert torch.equal(ops.max(view, 1), view.amax(1))
        torch.testing.assert_close(ops.softmax(view), view.softmax(-1))
    wanted = x.clone()
    wanted[:, :100] += wanted[:, 100:]
    ops.add(x[:, :100], x[:, 100:], out=x[:, :100])
    assert torch.equal(x, wanted)


def test_an_input_that_requires_grad_is_refused(torch, tensors):
    x, w = tensors[0], torch.nn.Parameter(tensors[1])
    for call in lambda: ops.rms_norm(x, w), lambda: ops.add(w, w), lambda: ops.relu(w):
        with pytest.raises(ArgumentValueError, match=r"requires grad.*detach"):
            call()
        with torch.no_grad():
            assert not call().requires_grad


@pytest.mark.gpu
def test_cupy_in_cupy_out(cupy, inputs):
    x, w = map(cupy.asarray, inputs)
    with cupy.cuda.Stream(non_blocking=False):
        normed = ops.layer_norm(x, w[::-1])
        results = [normed, ops.add(x, x), ops.sub(x[::-2, 3:], w[3:]), ops.max(x.T, 0), ops.transpose(x)]
        wanted = [ops.layer_norm(x, w[::-1].copy()), x + x, x[::-2, 3:] - w[3:], x.max(1), x.T]
        assert all(type(each) is cupy.ndarray for each in results)
        assert all(map(cupy.array_equal, results, wanted))


def test_jax_in_jax_out(target, inputs):
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices(target)[0]):
        arrays = [jax.numpy.asarray(each) for each in inputs]
        for function in (
            [chain, jax.jit(chain)] if jax.default_backend() == "cpu" or target == "cuda" else [chain]
        ):
            results = function(*arrays)
            assert all(isinstance(each, jax.Array) for each in results)
            assert_chain(results, *inputs)
        out = np.empty_like(inputs[0])
        assert_same(ops.add(*arrays, out=out), inputs[0] + inputs[1])
        with pytest.raises(ArgumentValueError, match="read-only"):
            ops.relu(arrays[0], out=arrays[0])


@pytest.mark.gpu
def test_jax_arrays_on_the_host_are_staged(inputs):
    jax = pytest.importorskip("jax")
    x = jax.device_put(inputs[0], jax.devices("cpu")[0])
    result = ops.add(x, 1)
    assert result.devices() == x.devices()
    assert_same(np.asarray(result), inputs[0] + 1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torch_compile(torch, tensors, inputs):
    def function(x, w, out, factor):
        ops.cast(ops.mul(x.T, factor), torch.float16, out=out)
        return chain(x, w)

    torch.compiler.reset()
    compiled = torch.compile(
        function, fullgraph=True, backend="inductor" if tensors[0].is_cuda else "aot_eager"
    )
    for rows, factor in (70, 2.0), (33, 0.25), (9, 3.0):
        x = tensors[0][:rows]
        out = x.new_empty((200, rows), dtype=torch.float16)
        assert_chain(compiled(x, tensors[1], out, factor), inputs[0][:rows], inputs[1], from_torch)
        assert torch.equal(out, (x.T * factor).half())
    with pytest.raises(ArgumentValueError, match="x requires grad"):
        torch.compile(lambda x: ops.relu(x), backend="eager")(x.clone().requires_grad_())


def long_rows(x):
    """With clusters and scratch memory."""
    return ops.softmax(x), ops.sum(x), ops.sum(x, 0), ops.layer_norm(x.reshape(-1))


def test_a_pipeline_replays_ops(target, inputs):
    x, w = map(icffi.to_device, inputs)
    long = icffi.zeros((40, 20000))
    with icffi.Pipeline() as pipeline:
        results, long_results = chain(x, w), long_rows(long)
    for seed in 3, 4:
        x.copy_from(random(x.shape, seed=seed))
        long.copy_from(random(long.shape, seed=seed))
        pipeline.run()
        assert_chain(results, x.numpy(), inputs[1], icffi.DeviceArray.numpy)
        for actual, wanted in zip(long_results, long_rows(long), strict=True):
            assert_same(actual.numpy(), wanted.numpy())


@pytest.mark.gpu
def test_a_torch_graph_replays_ops(torch, inputs):
    x, w = (torch.from_numpy(each).cuda() for each in inputs)
    long = torch.zeros((40, 20000), device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = *chain(x, w), *long_rows(long)
    for _ in range(2):
        x.normal_(), long.normal_()
        graph.replay()
        assert all(map(torch.equal, results, (*chain(x, w), *long_rows(long))))


@pytest.mark.gpu
def test_no_op_waits_for_the_device(torch, inputs):
    x, w = (torch.from_numpy(each).cuda() for each in inputs)
    long = torch.randn((40, 20000), device="cuda")
    for is_warm in False, True:
        torch.cuda.synchronize()
        torch.cuda._sleep(10**9 * is_warm)
        chain(x, w), long_rows(long)
    assert not torch.cuda.current_stream().query()


def test_an_output_may_overlap_an_input_in_any_way(target):
    host = random(5000)
    for place in icffi.to_device, np.copy:
        x = place(host)
        ops.add(x[:-4], x[:-4], out=x[4:])
        assert_same(np.asarray(x.numpy() if place is icffi.to_device else x)[4:], 2 * host[:-4])
    square = icffi.to_device(host[:4900].reshape(70, 70))
    ops.sub(square, square[0], out=square)
    ops.transpose(square, out=square)
    assert_same(square.numpy(), (host[:4900].reshape(70, 70) - host[:70]).T)


X, ROW, INTS = np.ones((3, 4), np.float32), np.ones(4, np.float32), np.ones(4, np.int32)
REFUSALS = [
    (lambda: ops.add(X, ROW[:3]), ValueError, r"ops.add: shapes \(3, 4\) and \(3,\) do not broadcast"),
    (lambda: ops.add(X, INTS), TypeError, "b must be float32 too, got int32"),
    (lambda: ops.add(1, 2), TypeError, "at least one array"),
    (lambda: ops.add(X, [1.0]), TypeError, "b takes an array"),
    (lambda: ops.add(INTS, 0.5), TypeError, "scalar"),
    (lambda: ops.add(INTS, 2**31), ValueError, "scalar"),
    (lambda: ops.add(X, X, out=X.T.copy()), ValueError, r"out must have shape \(3, 4\), got \(4, 3\)"),
    (lambda: ops.add(ROW, ROW, out=INTS), TypeError, "out must be float32, got int32"),
    (
        lambda: ops.relu(X, out=np.lib.stride_tricks.as_strided(ROW, (3, 4), (0, 4))),
        ValueError,
        "share memory",
    ),
    (lambda: ops.div(INTS, INTS), TypeError, "float.*got int32"),
    (lambda: ops.tanh(INTS), TypeError, "float.*got int32"),
    (lambda: ops.gelu(X, approximate="quick"), ValueError, "'quick'"),
    (lambda: ops.relu(np.array(["a"])), TypeError, "x has dtype <U1"),
    (lambda: ops.sum(X, 2), ValueError, r"shape \(3, 4\) has no axis 2"),
    (lambda: ops.sum(X, (0, 1)), TypeError, "one integer"),
    (lambda: ops.sum(X > 0), TypeError, "takes bfloat16, .*; got bool"),
    (lambda: ops.softmax(INTS), TypeError, "takes bfloat16, float16, float32, float64; got int32"),
    (lambda: ops.softmax(ROW[0, ...]), ValueError, "at least one axis"),
    (lambda: ops.rms_norm(X, X), ValueError, r"weight .* must have \(4,\); got \(3, 4\)"),
    (lambda: ops.rms_norm(X, eps=-1), ValueError, "eps must not be negative"),
    (lambda: ops.rms_norm(X, residual=ROW), ValueError, r"residual has \(4,\)"),
    (lambda: ops.rms_norm(X, residual=X, out=X), TypeError, "a pair of arrays"),
    (lambda: ops.rms_norm(X, residual=X, out=(X, X)), ValueError, "another output"),
    (lambda: ops.transpose(ROW), ValueError, "no axis -2"),
    (lambda: ops.contiguous(X.astype(complex)), TypeError, "8 bytes"),
    (lambda: ops.cast(X, "int32"), TypeError, "dtype must be one of float64, .*got int32"),
    (lambda: ops.cast(X[:, :3], "float4_e2m1fn_x2"), ValueError, "even last axis"),
    (lambda: ops.cast(X, "float16", x_dtype="bfloat16"), TypeError, "x_dtype"),
    (lambda: ops.quantize(X, "block"), ValueError, "'1x128'"),
    (lambda: ops.quantize(ROW, "128x128"), ValueError, "at least 2 axes"),
    (lambda: ops.quantize(X, "row", "float4_e2m1fn_x2"), ValueError, "scales for blocks"),
    (lambda: ops.dequantize(ops.cast(X, "float8_e5m2"), ROW, "row"), ValueError, r"\(3, 1\), got \(4,\)"),
    (lambda: ops.dequantize(*ops.quantize(X, "row"), "mx"), TypeError, "float8_e8m0fnu scales"),
]


@pytest.mark.parametrize(("call", "kind", "text"), REFUSALS, ids=[text for _, _, text in REFUSALS])
def test_refusals(on_cpu, call, kind, text):
    with pytest.raises(kind, match=text) as caught:
        call()
    assert isinstance(caught.value, icffi.Error)
    assert (X == 1).all()


def test_a_wrapper_refuses_a_layout_that_leaves_its_buffer(on_cpu):
    x, out, copy = np.zeros(12, np.int32), np.zeros(12, np.int32), family("layout", "cpu").copy
    good = {"offset": 0, "rank": 2, "shape": (3, 4, *[0] * 6), "strides": (1, 3, *[0] * 6)}
    copy(4, 12, x, good, out, None)
    for change in (
        {"offset": 1},
        {"rank": 9},
        {"rank": 3},
        {"strides": (-1, 3, *[0] * 6)},
        {"shape": (2**62,) * 8},
    ):
        with pytest.raises(ArgumentValueError, match="x's layout"):
            copy(4, 12, x, good | change, out, None)
    with pytest.raises(ArgumentValueError, match="out has 11 elements, not 12"):
        copy(4, 12, x, None, out[1:], None)


@pytest.mark.gpu
def test_more_than_2_to_the_31_elements(torch):
    """Each result repeats with the input's period, so its last rows must equal its first."""
    period = torch.randn((64, 4099), device="cuda", dtype=torch.bfloat16)
    x = period.repeat(8200, 1)
    assert x.numel() > 2**31
    calls = [ops.relu, ops.softmax, lambda x: ops.add(x, period[0]), lambda x: ops.transpose(x).T]
    calls += [lambda x: ops.max(x, 1), lambda x: ops.cast(x, "float8_e4m3fn").view(torch.uint8)]
    calls += [lambda x: ops.dequantize(*ops.quantize(x, "1x128"), "1x128", x.dtype)]
    for call in calls:
        assert torch.equal(call(x)[-64:], call(period))
    x[-1, -1] = 100
    assert ops.max(x) == ops.max(x, 0)[-1] == 100
    assert ops.quantize(x)[0][-1, -1].float() == 448
    del x
    torch.cuda.empty_cache()


def test_a_gpu_that_is_too_old_for_the_ops_is_named(monkeypatch):
    monkeypatch.setattr("icffi.toolchain.gpus.architectures", lambda: (75,))
    with pytest.raises(icffi.LoadError, match=r"ops needs compute capability 8\.0.*has sm_75"):
        family.__wrapped__("layout", "cuda")
