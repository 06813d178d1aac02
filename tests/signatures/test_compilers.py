"""A kernel that declares its results is a pure function under torch.compile and jax.jit."""

import numpy as np
import pytest

import icffi


@pytest.fixture
def compiled(lib, torch):
    torch.compiler.reset()
    icffi.interop.torch.register(lib)
    return lambda function, **options: torch.compile(
        function, **{"fullgraph": True, "backend": "aot_eager"} | options
    )


@pytest.fixture
def jax(target):
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices(target)[0]):
        yield jax


def test_one_graph_serves_every_size(lib, torch, target, compiled):
    graphs = []

    def model(x, weight):
        even, odd = lib.split(lib.rms_norm(x, weight))
        return (
            lib.repeat((even + odd).flatten(), x.shape[0])
            + lib.rms_norm(x.half(), weight.half(), eps=0.5).sum()
        )

    function = compiled(model, dynamic=True, backend=lambda graph, inputs: graphs.append(graph) or graph)
    for rows, columns in [(3, 8), (5, 12), (2, 4)]:
        x, weight = torch.rand(rows, columns, device=target), torch.rand(columns, device=target)
        assert torch.equal(function(x, weight), model(x, weight))
    assert len(graphs) == 1


@pytest.mark.parametrize("target", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
def test_inductor_with_cuda_graphs(lib, torch, compiled):
    def model(x):
        return lib.split(lib.large_scratch(lib.rms_norm(x + 1, x), 0))[1] * 2

    function = compiled(model, backend="inductor", mode="reduce-overhead")
    for _ in range(4):
        x = torch.rand(8, device="cuda")
        torch.testing.assert_close(function(x), model(x))


CALLS = {
    "given": lambda lib, x: lib.split(x, odd=x[:2] * 0),
    "text": lambda lib, x: lib.scale_by_name(x, "double"),
    "nested": lambda lib, x: lib.nested([x, x], {"scale": x, "shift": 1.0}),
    "generic": lambda lib, x: lib.gather(x.double().view(2, 2), x[:1].long()),
    "no axes": lambda lib, x: lib.total(x, x[0]),
    "sized": lambda lib, x: lib.positives(x - 2) * 2,
    "sized, of rank 3": lambda lib, x: lib.resize(x, [2, 1, 3]),
    "never allocated": lambda lib, x: (x + 1, lib.maybe_copy(x, False)),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_compiled_call_gives_what_an_eager_one_does(lib, torch, target, compiled, call):
    function = compiled(lambda x: CALLS[call](lib, x))
    for x in (torch.tensor([1.0, 2, 3, 4], device=target), torch.tensor([0.0, 5, 6, 7], device=target)):
        torch.testing.assert_close(function(x), CALLS[call](lib, x))


@pytest.mark.parametrize("name", ["rms_norm", "broadcast_add", "positives"])
def test_opcheck(lib, torch, target, name):
    x = torch.ones(2, 4, device=target)
    arguments = {"rms_norm": (x, x[0]), "broadcast_add": (x, x[:1]), "positives": (x[0],)}[name]
    assert set(torch.library.opcheck(*icffi.interop.torch.op_for(lib[name], *arguments)).values()) == {
        "SUCCESS"
    }


def test_jax_needs_no_outputs(lib, jax):
    rms_norm, split, nested = (icffi.interop.jax.wrap(lib[name]) for name in ("rms_norm", "split", "nested"))

    def model(x):
        even, odd = split(rms_norm(x, x, eps=0.0))
        return nested([even, odd], {"scale": odd, "shift": 1.0})

    x = np.float32([[1, 1, 1, 1], [2, 2, 2, 2]])
    for function in (model, jax.jit(model)):
        assert function(jax.numpy.asarray(x[1])).tolist() == [9, 9]
    assert jax.jit(jax.vmap(model))(x).tolist() == [[3, 3], [9, 9]]
    assert rms_norm(*jax.numpy.ones((2, 4), "bfloat16")).dtype == "bfloat16"
    assert jax.jit(lambda x: icffi.interop.jax.wrap(lib.scale_by_name)(x, "double"))(x[1]).tolist() == [4] * 4
    with pytest.raises(icffi.ArgumentValueError, match="d is 4 in x but 2 in weight"):
        jax.jit(rms_norm)(x, x[0, :2])


def test_jax_needs_outputs_for_a_result_that_the_wrapper_sizes(lib, jax):
    wrap, x = icffi.interop.jax.wrap, jax.numpy.array([1.0, -1.0, 2.0])
    with pytest.raises(icffi.ArgumentTypeError, match=r"kept is sized by the wrapper.*outputs="):
        wrap(lib.positives)
    positives = jax.jit(wrap(lib.positives, jax.ShapeDtypeStruct((2,), "float32")))
    assert positives(x).tolist() == [1, 2]
    with pytest.raises(Exception, match="another shape than outputs= gives"):
        positives(-x).block_until_ready()
    with pytest.raises(Exception, match="did not allocate"):
        wrap(lib.maybe_copy, "x")(x, False).block_until_ready()
    with pytest.raises(icffi.ArgumentTypeError, match="could be closed"):
        wrap(lib.apply_plan)


@pytest.mark.parametrize("target", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
def test_scratch_comes_from_xla(lib, jax):
    x = jax.numpy.ones(4)
    assert icffi.interop.jax.wrap(lib.large_scratch)(x, 1 << 28).tolist() == [6] * 4
    memory = jax.devices("cuda")[0].memory_stats()
    assert memory["peak_bytes_in_use"] >= 1 << 30 > memory["bytes_in_use"]


def test_members_that_differ_by_a_size_are_traced_as_they_run(torch, target):
    source = """
        #include <icffi.h>
        using namespace icffi;
        #define K(name, from, to) ICFFI_KERNEL(name)(LaunchParams, InArray<float, from> x, \\
                                                    NewArray<float, to> y) { return cudaSuccess; }
        K(three, "n 3", "n") K(four, "n 4", "2*n") K(square, "n n", "1") K(other, "m n", "3*m")
        ICFFI_OVERLOADS(pick, three, four, square, other)
    """
    lib = icffi.interop.torch.register(icffi.load_source(source))
    torch.compiler.reset()
    length = torch.compile(
        lambda x: lib.pick(x).shape[0] + lib.pick(x)[:0].sum(), fullgraph=True, backend="aot_eager"
    )
    assert [length(torch.ones(5, columns, device=target)).item() for columns in (3, 4, 5)] == [5, 10, 1]
    with pytest.raises(icffi.ArgumentValueError, match="another member than was compiled"):
        length(torch.ones(5, 6, device=target))
