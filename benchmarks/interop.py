"""A launch of out = a + b from CuPy, torch.compile and jax.jit, beside the same kernel registered by hand:
python -m benchmarks.interop [cupy] [torch] [jax]"""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import icffi
from benchmarks import peers
from benchmarks.record import attempt, record, run
from benchmarks.timing import call_each, medians

SIZE, ROUNDS = 1024, 61
CHAINS = (1, 16)  # launches in one compiled function


def report(title: str, cases: dict[str, Callable[[], object]], launches: int) -> None:
    """Each case makes `launches` launches. The first is icffi's."""
    seconds = medians(cases, calls=launches, rounds=ROUNDS, clock="host")
    own = seconds[next(iter(cases))]
    print(f"-- {title}")
    record("frameworks", title, own, {name: each for name, each in seconds.items() if "icffi" not in name})
    for name, each in seconds.items():
        print(f"{name:44} {each * 1e6:8.2f} µs  {each / own:5.2f}x icffi's")


def compare_cupy(lib: icffi.Library) -> None:
    import cupy

    rng = np.random.default_rng(0)
    sets = [tuple(cupy.asarray(rng.random((3, SIZE), "float32"))) for _ in range(8)] * 50
    raw = [((4,), (256,), (*arrays, np.uint64(SIZE))) for arrays in sets]
    cases = {
        "icffi": partial(call_each, lib.add, sets),
        "RawKernel": partial(call_each, peers.cupy_add(), raw),
    }
    for name, stream in {"default": cupy.cuda.Stream.null, "side": cupy.cuda.Stream()}.items():
        with stream:
            for batch in cases.values():
                for _, _, out in sets[:8]:
                    out.set(np.full(SIZE, np.nan, "float32"))
                batch()
                assert all(np.array_equal(out.get(), a.get() + b.get()) for a, b, out in sets[:8])
            unlaunched = {"icffi, dispatch alone": partial(call_each, lib.check_only, sets)}
            report(f"CuPy arrays, {name} stream", cases | unlaunched, len(sets))


def torch_op_in_cpp() -> Any:
    import torch.utils.cpp_extension

    torch.utils.cpp_extension.load("in_cpp", [str(peers.REGISTERED / "torch_add.cu")], is_python_module=False)
    torch.library.register_fake("in_cpp::add", lambda a, b, out: None)
    return torch.ops.in_cpp.add.default


def compare_torch(lib: icffi.Library) -> None:
    import torch

    @torch.library.custom_op("in_python::add", mutates_args=["out"])
    def custom_op(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> None:
        lib.add(a, b, out)

    torch.library.define("in_python::lean", "(Tensor a, Tensor b, Tensor(a!) out) -> ()")
    torch.library.impl("in_python::lean", "cuda", lambda a, b, out: lib.add(a, b, out))
    torch.library.register_fake("in_python::lean", lambda a, b, out: None)
    ops = {
        "icffi": icffi.interop.torch.register(lib).add,
        "torch.library.custom_op": custom_op,
        "torch.library.define and impl": torch.ops.in_python.lean.default,
        "TORCH_LIBRARY in C++, <<<>>>": torch_op_in_cpp(),
    }

    def compiled_chain(add: Any, length: int) -> Any:
        def chain(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
            for _ in range(length):
                out = torch.empty_like(a)
                add(a, b, out)
                a = out
            return a

        # Dynamo keeps its compilations by code object, and would try each one's guards in turn.
        chain.__code__ = chain.__code__.replace(co_name=f"chain_{id(add)}_{length}")
        return torch.compile(chain, fullgraph=True)

    a, b = (torch.randint(100, (SIZE,), device="cuda").float() for _ in range(2))
    for length in CHAINS:
        cases = {}
        for name, add in ops.items():
            function = compiled_chain(add, length)
            assert torch.equal(function(a, b), a + length * b), name
            cases[name] = partial(call_each, function, [(a, b)] * (320 // length))
        report(f"torch.compile, {length} to a function", cases, 320)


def compare_jax(lib: icffi.Library) -> None:
    import jax

    ops = {
        "icffi": icffi.interop.jax.wrap(lib.add, outputs="a"),
        "an FFI handler in C++, <<<>>>": peers.xla_add(SIZE),
    }

    def chain(add: Any, length: int, a: jax.Array, b: jax.Array) -> jax.Array:
        for _ in range(length):
            a = add(a, b)
        return a

    def to_the_end(function: Any, calls: int) -> None:
        call_each(function, [(a, b)] * calls).block_until_ready()

    a, b = (jax.numpy.asarray(np.arange(SIZE, dtype="float32") + start) for start in (1, 2))
    for length in CHAINS:
        functions = {name: jax.jit(partial(chain, add, length)) for name, add in ops.items()}
        assert all(
            np.array_equal(each(a, b), np.array(a) + length * np.array(b)) for each in functions.values()
        )
        cases = {name: partial(to_the_end, function, 320 // length) for name, function in functions.items()}
        report(f"jax.jit, {length} to a function, until the last has ended", cases, 320)


def main() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    comparisons = {"cupy": compare_cupy, "torch": compare_torch, "jax": compare_jax}
    lib = icffi.load(peers.KERNELS, target="cuda")
    print(icffi.Device().name)
    for name in sys.argv[1:] or comparisons:
        with attempt(name):
            comparisons[name](lib)


if __name__ == "__main__":
    run(main)
