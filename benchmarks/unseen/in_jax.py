"""A kernel and a few ops on JAX arrays, eager and under jax.jit."""

from functools import partial

import jax
import jax.numpy as jnp
import torch

import icffi
from benchmarks import peers
from benchmarks.sizes import Sizes
from benchmarks.tensors import F32, normal
from benchmarks.unseen.array_kinds import samples, to_numpy
from benchmarks.unseen.comparison import compare, fills, returns
from icffi import ops


def _to_jax(tensor: torch.Tensor) -> jax.Array:
    return jnp.asarray(to_numpy(tensor)).block_until_ready()


def jax_kernel(sizes: Sizes) -> None:
    n, add = sizes.side() * sizes.side(), icffi.builtin.vector_add_f32
    a, b, out = (normal(n, dtype=F32) for _ in range(3))
    arrays = _to_jax(a), _to_jax(b)
    others = {"tvm-ffi": partial(peers.tvm_add(), *arrays, out)}
    compare("calls", f"JAX inputs, {n} floats", partial(add, *arrays, out), others, fills(out, a + b))

    wrapped, by_hand = icffi.interop.jax.wrap(add, outputs="a"), peers.xla_add(n)
    for name, prepare in {"JAX, eager": lambda function: function, "jax.jit": jax.jit}.items():
        ours, handler, own = (partial(prepare(each), *arrays) for each in (wrapped, by_hand, jnp.add))
        others = {"an FFI handler": handler, "jnp.add": own}
        compare("calls", f"{name}, {n} floats", ours, others, returns(partial(torch.add, a, b), 1e-6))


def jax_ops(sizes: Sizes) -> None:
    for sample in samples(sizes.side(), sizes.side()):
        functions = (
            getattr(ops, sample.op),
            jax.nn.softmax if sample.op == "softmax" else getattr(jnp, sample.op),
        )
        arguments = *map(_to_jax, sample.tensors), *sample.constants
        ours, peer = (partial(each, *arguments) for each in functions)
        sample.compare("JAX arrays, eager", ours, {"JAX": peer})
        constants = tuple(range(len(sample.tensors), len(arguments)))
        ours, peer = (partial(jax.jit(each, static_argnums=constants), *arguments) for each in functions)
        sample.compare("JAX arrays, under jit", ours, {"JAX": peer})


PARTS = [jax_kernel, jax_ops]
