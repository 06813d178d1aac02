"""From its third call with one signature an op is replayed, which must make no difference."""

import gc
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
from ops.support import assert_same, random

import icffi
from icffi import ArgumentTypeError, ArgumentValueError, ops
from icffi.ops import replays
from icffi.ops.frameworks import ArrayMaker

E4M3 = "float8_e4m3fn"
CALLS = 4  # seen, recorded, and replayed twice


class Arrays:
    """Makes arrays of one kind, with other values each time."""

    def __init__(self, put, get):
        self.put, self.get, self.seed = put, get, 0

    def __call__(self, *shape, dtype="float32"):
        self.seed += 1
        return self.put(random(shape, dtype, self.seed))

    def half(self, *shape):
        return self(*shape, dtype="float16")

    def ints(self, *values):
        return self.put(np.array(values, np.int32))


@pytest.fixture
def new(request, monkeypatch):
    kind, target = request.param
    monkeypatch.setenv("ICFFI_TARGET", target)
    if kind == "own":
        return Arrays(icffi.to_device, icffi.DeviceArray.numpy)
    if kind == "numpy":
        return Arrays(np.copy, np.asarray)
    if kind == "cupy":
        cupy = request.getfixturevalue("cupy")
        return Arrays(cupy.asarray, cupy.asnumpy)
    torch = request.getfixturevalue("torch")
    return Arrays(
        lambda values: torch.from_numpy(values.copy()).to(target),
        lambda tensor: (tensor.view(torch.uint8) if tensor.itemsize == 1 else tensor).cpu().numpy(),
    )


def on(*kinds):
    """Runs a test with `new` making each of these kinds of array, on each target that has it."""
    places = [
        pytest.param((kind, target), id=f"{kind}-{target}", marks=[pytest.mark.gpu] * (target == "cuda"))
        for kind in kinds
        for target in ("cpu", "cuda")
        if (kind, target) != ("cupy", "cpu")
    ]
    return pytest.mark.parametrize("new", places, indirect=True)


on_all, on_strided = on("own", "numpy", "torch", "cupy"), on("numpy", "torch", "cupy")


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    """The kernels that ops have called other than by a replay."""
    kernels, launch = [], ArrayMaker.launch
    monkeypatch.setattr(ArrayMaker, "launch", lambda *call: (kernels.append(call[1]), launch(*call)))
    replays.forget()
    return kernels


def results_of(result):
    return result if isinstance(result, tuple) else (result,)


def strides_of(array):
    return array.stride() if hasattr(array, "stride") else getattr(array, "strides", None)


def check(new, op, *args, **keywords):
    """The op against its own Python code."""
    wanted = results_of(op.__wrapped__(*args, **keywords))
    for actual, each in zip(results_of(op(*args, **keywords)), wanted, strict=True):
        assert (type(actual), actual.dtype, strides_of(actual)) == (type(each), each.dtype, strides_of(each))
        assert_same(new.get(actual), new.get(each))


def check_replays(new, launches, case):
    for _ in range(CALLS):
        op, *args = case(new)
        keywords = args.pop() if isinstance(args[-1], dict) else {}
        check(new, op, *args, **keywords)
    launches.clear()
    op(*args, **keywords)
    assert not launches


def paged(new):
    return new.ints([2, 0], [1, 3]), new.ints(20, 7)


CASES = {
    **{
        name: lambda new, name=name: (getattr(ops, name), new(5, 33), new(33))
        for name in ("add", "sub", "mul", "div")
    },
    **{
        name: lambda new, name=name: (getattr(ops, name), {"x": new(5, 33)})
        for name in ("relu", "sigmoid", "tanh", "silu", "softmax", "transpose", "contiguous", "min")
    },
    "number first": lambda new: (ops.sub, 2.5, new(33)),
    "gelu": lambda new: (ops.gelu, new(33), {"approximate": "tanh"}),
    "sum": lambda new: (ops.sum, new(5, 33, dtype="int8"), 0, {"keepdims": True}),
    "max": lambda new: (ops.max, new(5, 33), np.int64(-1)),
    "no rows": lambda new: (ops.softmax, new(0, 33)),
    "layer_norm": lambda new: (ops.layer_norm, new(5, 33), None, new(33), np.float64(0.5)),
    "rms_norm": lambda new: (ops.rms_norm, new(5, 33), new(33), {"residual": new(5, 33)}),
    "cast": lambda new: (ops.cast, new(5, 33), np.float16),
    "cast to itself": lambda new: (ops.cast, new(5, 33), np.dtype("float32")),
    "matmul": lambda new: (ops.matmul, new.half(2, 5, 16), new.half(16, 24), new.half(24), "relu"),
    "conv2d": lambda new: (ops.conv2d, new(2, 8, 6, 5), new(4, 8, 3, 3), new(4), 1, [(1, 0), 1]),
    "conv3d": lambda new: (ops.conv3d, new(1, 3, 4, 4, 5), new(2, 3, 2, 2, 2), {"padding": "same"}),
    "attention": lambda new: (
        ops.attention,
        *[new.half(1, 9, 2, 64) for _ in range(3)],
        {"mask": new.put(random((9, 9), seed=new.seed) < 1), "return_lse": True},
    ),
    "attention_varlen": lambda new: (
        ops.attention_varlen,
        *[new.half(9, 2, 64) for _ in range(3)],
        *[new.ints(0, 4, 9)] * 2,
        *(5, 5, True),
    ),
    "paged_attention": lambda new: (
        ops.paged_attention,
        *(new.half(2, 1, 2, 64), new.half(4, 16, 1, 64), new.half(4, 16, 1, 64), *paged(new)),
    ),
    "mla_decode": lambda new: (
        ops.mla_decode,
        (new.half(2, 1, 2, 64), new.half(2, 1, 2, 16)),
        *(new.half(4, 16, 80), *paged(new), 0.1, {"v_dim": 64}),
    ),
}
FP8_CASES = {
    "quantize": lambda new: (ops.quantize, new(5, 200), "1x128"),
    "dequantize": lambda new: (ops.dequantize, *ops.quantize(new(5, 64), "mx"), "mx", "float16"),
    "scaled_matmul": lambda new: (
        ops.scaled_matmul,
        *(ops.cast(new(5, 32), E4M3), ops.cast(new(32, 16), E4M3), new(5, 1), new(1, 16), "float16"),
    ),
    "matmul_quantize": lambda new: (
        ops.matmul_quantize,
        *(ops.cast(new(5, 32), "bfloat16"), ops.cast(new(32, 16), "bfloat16")),
    ),
}


def channels_last(x):
    return x.swapaxes(1, 3)


VIEW_CASES = {
    "add": lambda new: (ops.add, new(33, 5).T, new(5, 70)[:, 3:69:2]),
    "sum": lambda new: (ops.sum, new(33, 5).T, 1),
    "contiguous": lambda new: (ops.contiguous, new(5, 33)[1:, 1:]),
    "layer_norm": lambda new: (ops.layer_norm, new(5, 40)[:, 7:], new(66)[::2]),
    "matmul": lambda new: (ops.matmul, new.half(16, 8).T, new.half(24, 32)[:, 16:].T),
    "conv2d": lambda new: (ops.conv2d, channels_last(new(2, 5, 6, 8)), channels_last(new(4, 3, 3, 8))),
    "conv3d": lambda new: (ops.conv3d, new(1, 4, 5, 3, 8).swapaxes(1, 4), new(2, 8, 2, 2, 2)),
    "attention": lambda new: (ops.attention, *[new.half(1, 2, 9, 64).swapaxes(1, 2) for _ in range(3)]),
}


@on("own")
def test_every_op_has_a_case(new):
    assert {case(new)[0].__name__ for case in (CASES | FP8_CASES).values()} == set(ops.__all__)


@pytest.mark.parametrize("name", CASES)
@on_all
def test_a_replay_gives_what_the_op_does(new, launches, name):
    check_replays(new, launches, CASES[name])


@pytest.mark.parametrize("name", FP8_CASES)
@on("own", "numpy", "torch")
def test_a_replay_in_fp8(new, launches, name):
    check_replays(new, launches, FP8_CASES[name])


@pytest.mark.parametrize("name", VIEW_CASES)
@on_strided
def test_a_replay_of_views(new, launches, name):
    check_replays(new, launches, VIEW_CASES[name])


@on("numpy", "cupy")
def test_a_replay_of_negative_strides(new, launches):
    check_replays(new, launches, lambda new: (ops.sub, new(9, 33)[::-2, 3:], new(30)[::-1]))


@on_strided
def test_a_replay_writes_only_the_view_that_is_out(new):
    for _ in range(CALLS):
        x, row, parent = new(5, 8), new(8), new(6, 20)
        wanted, view = new.get(parent).copy(), parent[1:, 3:19:2]
        wanted[1:, 3:19:2] = new.get(x) + new.get(row)
        assert ops.add(x, row, out=view) is view
        assert_same(new.get(parent), wanted)


@on_all
def test_a_pair_of_outputs(new):
    for _ in range(CALLS):
        x, residual = new(5, 33), new(5, 33)
        wanted = ops.rms_norm.__wrapped__(x, residual=residual)
        normed, total = ops.rms_norm(x, residual=residual, out=[x, residual])
        assert normed is x
        assert total is residual
        assert_same(new.get(x), new.get(wanted[0]))
        assert_same(new.get(residual), new.get(wanted[1]))
    with pytest.raises(ArgumentValueError, match="another output"):
        ops.rms_norm(x, residual=residual, out=[x, x])


@on_strided
def test_arrays_that_differ_in_one_respect(new):
    square = new(6, 6)
    for x in square, square.T, new(6, 12)[:, ::2], new(4, 9), new(36), new.half(6, 6):
        for _ in range(CALLS):
            check(new, ops.sum, x, 0)


@on("own")
def test_the_kind_of_array_decides_the_result(new):
    x, row = random((5, 8)), random(8)
    for first, second in (x, row), (new.put(x), row), (x, new.put(row)), (new.put(x), new.put(row)):
        for _ in range(CALLS):
            result = ops.add(first, second)
            assert isinstance(result, np.ndarray) == (first is x and second is row)


@on_all
def test_an_array_given_twice_may_then_be_two(new):
    x, y = new(6, 6), new(6, 6)
    for pair in [(x, x)] * CALLS + [(x, y)] * CALLS + [(y, y)]:
        check(new, ops.matmul, *pair, activation="relu")


@on_all
def test_each_way_to_overlap(new):
    for start, out_start in (0, 4000), (0, 0), (0, 8), (8, 0), (0, 3992), (4000, 0):
        for _ in range(CALLS):
            memory, row = new(8000), new(8)
            x, out = (memory[at : at + 4000].reshape(500, 8) for at in (start, out_start))
            wanted = new.get(x) + new.get(row)
            assert_same(new.get(ops.add(x, row, out=out)), wanted)
            square, out = (memory[at : at + 3600].reshape(60, 60) for at in (start, out_start))
            wanted = new.get(square).T.copy()
            assert_same(new.get(ops.transpose(square, out=out)), wanted)


@on("own")
def test_numbers_that_compare_equal_are_told_apart(new):
    x, ints = new(8), new(3, 4, dtype="int32")
    for number in 0.0, -0.0, np.float32(0), np.float32(-0.0), float("nan"), -1, -2, 2**64 - 1, 2**64:
        for _ in range(CALLS):
            assert_same(ops.mul(number, x).numpy(), np.float32(number) * x.numpy())
    for _ in range(CALLS):
        ops.add(1, ints), ops.sum(ints, 1)
    for call in lambda: ops.add(1.0, ints), lambda: ops.sum(ints, 1.0), lambda: ops.sum(ints, True):
        with pytest.raises(ArgumentTypeError):
            call()


@on("own")
def test_keywords_and_ops_are_told_apart(new):
    x, row = new(5, 8), new(8)
    for op, keywords in [
        (ops.layer_norm, {"weight": row}),
        (ops.layer_norm, {"bias": row}),
        (ops.rms_norm, {"weight": row}),
        (ops.cast, {"dtype": "float16"}),
        (ops.cast, {"dtype": "float64"}),
    ]:
        for _ in range(CALLS):
            check(new, op, x, **keywords)


@on("own")
def test_a_value_that_changes_in_place(new):
    x, weight, padding, keepdims = new(1, 2, 5, 5), new(3, 2, 2, 2), [0, 0], np.array(False)
    for step in 0, 1:
        padding[0] = keepdims[...] = step
        for _ in range(CALLS):
            check(new, ops.conv2d, x, weight, padding=padding)
            check(new, ops.sum, x, 1, keepdims=keepdims)


@on("torch")
def test_one_channel_may_be_first_or_last(new):
    x, weight = new(2, 1, 5, 5), new(3, 1, 2, 2)
    for each in x, x.as_strided(x.shape, (25, 1, 5, 1)), x:
        for _ in range(CALLS):
            check(new, ops.conv2d, each, weight)


@on("torch")
def test_torch_flags_are_checked_at_each_call(torch, new):
    x, out = new(5, 8), new(5, 8)
    tracked, pairs = x.clone().requires_grad_(), torch.view_as_complex(new(5, 8, 2))
    with torch.no_grad():
        for _ in range(CALLS):
            ops.softmax(tracked), ops.softmax(x, out=tracked), ops.transpose(pairs)
    for call, text in [
        (lambda: ops.softmax(tracked), "ops.softmax: x requires grad"),
        (lambda: ops.softmax(x, out=tracked), "out requires grad"),
        (lambda: ops.softmax(x._neg_view()), "x is lazily negated"),
        (lambda: ops.transpose(pairs.conj()), "x is lazily conjugated"),
    ]:
        with pytest.raises(ArgumentValueError, match=text):
            call()
    for view in out, new(8, 5).T:
        for _ in range(CALLS):
            version = view._version
            ops.softmax(x, out=view)
            assert view._version > version


@on("torch")
def test_a_subclass_makes_its_own_results(torch, new):
    class Tagged(torch.Tensor):
        pass

    x = new(5, 8)
    for each, made in (x, torch.Tensor), (x.as_subclass(Tagged), Tagged):
        assert all(type(ops.softmax(each)) is made for _ in range(CALLS))


@on("own")
def test_a_replay_refuses_as_the_op_does(new):
    x, out, freed = new(5, 8), new(5, 8), new(5, 8)
    writable, read_only = (
        icffi.DevicePointer(out.ptr, (5, 8), "float32", read_only=each) for each in (False, True)
    )
    for _ in range(CALLS):
        ops.softmax(x, out=writable), ops.softmax(freed)
    freed.free()
    for args, keywords, text in ((x,), {"out": read_only}, "read-only"), ((freed,), {}, "freed"):
        with pytest.raises(ArgumentValueError, match=text) as wanted:
            ops.softmax.__wrapped__(*args, **keywords)
        with pytest.raises(ArgumentValueError, match=text) as caught:
            ops.softmax(*args, **keywords)
        assert str(caught.value) == f"ops.softmax: {wanted.value}"


def test_host_arrays_follow_the_target(on_cpu, monkeypatch):
    x = random((5, 8))
    for _ in range(CALLS):
        ops.softmax(x)
    monkeypatch.setenv("ICFFI_TARGET", "none")
    with pytest.raises(ArgumentValueError, match="ICFFI_TARGET must be one of"):
        ops.softmax(x)


@on("own")
def test_a_replay_is_ordered_with_other_streams(new):
    streams, x, row = [icffi.Stream(), icffi.Stream()], icffi.zeros((2000, 500)), new.put(np.ones(500, "f"))
    for step in range(20):
        with streams[step % 2]:
            x = ops.add(x, row)
    assert (x.numpy() == 20).all()


@pytest.mark.gpu
def test_a_replay_runs_on_torchs_current_stream(torch):
    x = torch.zeros((5, 8), device="cuda")
    for _ in range(CALLS):
        ops.sum(x.T, 0)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        x.fill_(1)
        assert ops.sum(x.T, 0).tolist() == [8] * 5


@on("own")
def test_a_pipeline_records_a_call_that_has_a_replay(new):
    x, other = new(5, 8), new(5, 8)
    for _ in range(CALLS):
        ops.softmax(x)
    with icffi.Pipeline() as pipeline:
        result = ops.softmax(x)
    x.copy_from(other)
    pipeline.run()
    assert_same(result.numpy(), ops.softmax(other).numpy())


@on("own")
def test_threads_record_and_replay_at_once(new):
    right = []

    def work(x, row):
        for rows in list(range(1, 30)) * CALLS:
            right.append((ops.sub(x[:rows], row).numpy() == x.numpy()[:rows] - row.numpy()).all())

    threads = [threading.Thread(target=work, args=(new(30, 8), new(8))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * (4 * 29 * CALLS)


@on_all
def test_no_array_is_kept(new):
    arrays = new(2, 8, 6, 5), new(4, 8, 3, 3), new(4)
    references = [weakref.ref(ops.conv2d(*arrays)) for _ in range(CALLS)] + list(map(weakref.ref, arrays))
    del arrays
    icffi.Device().synchronize()
    gc.collect()
    assert all(reference() is None for reference in references)


def test_ever_new_signatures_take_bounded_memory(on_cpu, monkeypatch):
    monkeypatch.setattr(replays, "MOST_SIGNATURES", 16)
    x = icffi.zeros((0, 8))
    ops.rms_norm(x)
    tracemalloc.start()
    for eps in range(2000):
        ops.rms_norm(x, eps=eps), ops.rms_norm(x, eps=eps)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 200_000
