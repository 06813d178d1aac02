"""Prebuilt kernels as functions of arrays. Each returns the kind of array it was given, or fills `out=`."""

from icffi.ops.copies import contiguous, transpose
from icffi.ops.elementwise import add, div, gelu, mul, relu, sigmoid, silu, sub, tanh
from icffi.ops.norms import layer_norm, rms_norm, softmax
from icffi.ops.quantization import cast, dequantize, quantize
from icffi.ops.reductions import max, min, sum

__all__ = [
    "add",
    "cast",
    "contiguous",
    "dequantize",
    "div",
    "gelu",
    "layer_norm",
    "max",
    "min",
    "mul",
    "quantize",
    "relu",
    "rms_norm",
    "sigmoid",
    "silu",
    "softmax",
    "sub",
    "sum",
    "tanh",
    "transpose",
]
