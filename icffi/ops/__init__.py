"""Prebuilt kernels as functions of arrays. Each returns the kind of array it was given, or fills `out=`."""

from icffi.ops.attentions import attention, attention_varlen, mla_decode, paged_attention
from icffi.ops.convolutions import conv2d, conv3d
from icffi.ops.copies import contiguous, transpose
from icffi.ops.elementwise import add, div, gelu, mul, relu, sigmoid, silu, sub, tanh
from icffi.ops.norms import layer_norm, rms_norm, softmax
from icffi.ops.products import matmul, matmul_quantize, scaled_matmul
from icffi.ops.quantization import cast, dequantize, quantize
from icffi.ops.reductions import max, min, sum

__all__ = [
    "add",
    "attention",
    "attention_varlen",
    "cast",
    "contiguous",
    "conv2d",
    "conv3d",
    "dequantize",
    "div",
    "gelu",
    "layer_norm",
    "matmul",
    "matmul_quantize",
    "max",
    "min",
    "mla_decode",
    "mul",
    "paged_attention",
    "quantize",
    "relu",
    "rms_norm",
    "scaled_matmul",
    "sigmoid",
    "silu",
    "softmax",
    "sub",
    "sum",
    "tanh",
    "transpose",
]


def register_with_torch() -> None:
    """Lets torch.export.load find the ops that a saved program calls. Tracing them needs no such step."""
    from icffi.ops import compiled  # noqa: F401
