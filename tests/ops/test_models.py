"""The products, convolutions and attention together, in each framework and each kind of graph."""

import numpy as np
import pytest
from ops.support import assert_same, from_torch, random

import icffi
from icffi import ops


def model(image, filters, weight, table, lengths):
    batch = image.shape[0]
    features = ops.conv2d(image, filters, padding=((1, 1), (0, 2)), activation="relu")
    x = ops.matmul(ops.contiguous(features).reshape(batch, 16, 64), weight, activation="gelu")
    q = x.reshape(batch, 16, 2, 64)
    attended, lse = ops.attention(q, q, q, causal=True, return_lse=True)
    paged = ops.paged_attention(attended, q, q, table, lengths)
    (a, scale_a), (b, scale_b) = ops.quantize(paged, "row"), ops.quantize(weight)
    codes, scales = ops.matmul_quantize(ops.cast(attended, "bfloat16"), ops.cast(weight, "bfloat16"))
    return (
        features,
        lse,
        ops.scaled_matmul(a, b, scale_a, scale_b, "float16"),
        ops.cast(codes, "float32"),
        scales,
    )


def inputs(batch=3, seed=0):
    arrays = [
        random(shape, "float16", seed + len(shape), 0.2)
        for shape in [(batch, 8, 8, 8), (16, 8, 3, 3), (64, 128)]
    ]
    return [
        *arrays,
        np.arange(batch, dtype=np.int32)[::-1, None].copy(),
        np.arange(9, 9 + batch, dtype=np.int32),
    ]


def assert_results(results, arrays, to_numpy=np.asarray):
    for actual, wanted in zip(results, model(*map(icffi.to_device, arrays)), strict=True):
        assert np.isfinite(wanted.numpy()).all()
        assert_same(to_numpy(actual), wanted.numpy())


def test_a_pipeline(target):
    arrays = [icffi.to_device(each) for each in inputs()]
    with icffi.Pipeline() as pipeline:
        results = model(*arrays)
    for seed in 1, 2:
        for array, values in zip(arrays, inputs(seed=seed), strict=True):
            array.copy_from(values)
        pipeline.run()
        assert_results(results, inputs(seed=seed), icffi.DeviceArray.numpy)


def test_jax_jit(target):
    jax = pytest.importorskip("jax")
    if target == "cpu" and jax.default_backend() != "cpu":
        pytest.skip("a traced call goes to JAX's default backend")
    assert_results(jax.jit(model)(*map(jax.numpy.asarray, inputs())), inputs())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("layout", ["contiguous_format", "channels_last"])
def test_torch_compile(torch, target, layout):
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="inductor" if target == "cuda" else "aot_eager")
    for batch in 3, 5:
        image, *rest = (torch.from_numpy(each).to(target) for each in inputs(batch))
        image = image.to(memory_format=getattr(torch, layout))
        for actual, wanted in zip(compiled(image, *rest), model(image, *rest), strict=True):
            assert torch.equal(actual, wanted)
            assert actual.stride() == wanted.stride()


@pytest.mark.gpu
def test_a_torch_graph_and_no_waiting(torch):
    tensors = [torch.from_numpy(each).cuda() for each in inputs()]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = model(*tensors)
    graph.replay()
    assert_results(results, inputs(), from_torch)
    model(*tensors), torch.cuda.synchronize(), torch.cuda._sleep(10**9)
    model(*tensors)
    assert not torch.cuda.current_stream().query()


@pytest.mark.gpu
def test_more_than_2_to_the_31_elements(torch):
    """Each result repeats with the input's period, so its last part must equal its first."""
    x = torch.randn((8, 32, 8, 128), device="cuda", dtype=torch.bfloat16).repeat(8200, 1, 1, 1)
    weight, last = (
        torch.randn((128, 128), device="cuda", dtype=x.dtype),
        torch.tensor([[7], [len(x) - 1]]).int().cuda(),
    )
    calls = [
        lambda: ops.matmul(x, weight),
        lambda: ops.matmul(x[..., 1:], weight[1:]),
        lambda: ops.attention(x, x, x),
    ]
    calls.append(lambda: ops.conv2d(x.movedim(-1, 1), weight[:, :, None, None]))
    assert x.numel() > 2**31
    for call in calls:
        result = call()
        assert torch.equal(result[-8:], result[:8])
        del result
    assert torch.equal(*ops.paged_attention(x[:1].repeat(2, 1, 1, 1), x, x, last, last.new_full((2,), 32)))
