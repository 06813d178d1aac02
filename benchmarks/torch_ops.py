"""torch's way to do the ops that it has no one function for."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.tensors import BF16, E4M3, F32

BACKENDS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention-2": SDPBackend.FLASH_ATTENTION}


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(x, weight.shape, weight, 1e-6)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, weight.shape, weight, bias)


def added_norm(
    norm: Callable[..., Tensor], x: Tensor, residual: Tensor, *vectors: Tensor
) -> tuple[Tensor, ...]:
    total = x + residual
    return norm(total, *vectors), total


def quantize(x: Tensor, scaling: str) -> tuple[Tensor, Tensor]:
    rows, columns = x.shape
    blocks = {"tensor": x.shape, "row": (1, columns), "1x128": (1, 128), "128x128": (128, 128), "mx": (1, 32)}
    down, across = blocks[scaling]
    tiles = (
        F.pad(x, (0, -columns % across, 0, -rows % down)).unflatten(1, (-1, across)).unflatten(0, (-1, down))
    )
    scales = tiles.abs().amax((1, 3), keepdim=True).double().div(448).float()
    if scaling == "mx":
        scales = scales.log2().ceil().exp2()
    codes = (tiles.float() / scales).to(E4M3).flatten(2).flatten(0, 1)[:rows, :columns]
    scales = scales.squeeze() if scaling == "tensor" else scales[:, 0, :, 0]
    return codes, scales.to(torch.float8_e8m0fnu if scaling == "mx" else F32)


def dequantize(codes: Tensor, scales: Tensor, scaling: str) -> Tensor:
    each = scales.float().repeat_interleave(32 if scaling == "mx" else 128, 1)[:, : codes.shape[1]]
    return (codes.float() * each).to(BF16)


def matmul_quantize(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    product = a @ b
    scales = product.abs().amax((1, 2)).float() / 448
    return (product / scales[:, None, None]).to(E4M3), scales


def scaled_matmul(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor) -> Callable[[], Tensor]:
    """cuBLASLt wants a's scales column-major."""
    scale_a = scale_a.T.contiguous().T if scale_a.ndim else scale_a
    return partial(torch._scaled_mm, a, b, scale_a, scale_b, out_dtype=BF16)


def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> dict[str, Callable[[], Tensor]]:
    """Each backend, in its own layout, heads first."""
    arrays = [each.transpose(1, 2).contiguous() for each in (q, k, v)]

    def run(backend: SDPBackend) -> Tensor:
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(
                *arrays, is_causal=causal, enable_gqa=q.shape[2] != k.shape[2]
            ).transpose(1, 2)

    return {name: partial(run, backend) for name, backend in BACKENDS.items()}
