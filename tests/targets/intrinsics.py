"""CUDA's intrinsics beside what each should give, and the kernel that evaluates them all."""

import math
from fractions import Fraction
from statistics import NormalDist

import ml_dtypes
import numpy as np

f16, f32, bf16 = np.float16, np.float32, ml_dtypes.bfloat16


def signed(value, bits=32):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def rounded(exact, dtype, mode="n"):
    """The neighbour of an exact number that a rounding mode picks: nearest, zero, up or down."""
    exact = Fraction(exact)
    info = ml_dtypes.finfo(dtype)
    step = Fraction(2) ** (max(math.frexp(exact)[1] - 1, info.minexp) - info.nmant)
    return float({"n": round, "z": math.trunc, "u": math.ceil, "d": math.floor}[mode](exact / step) * step)


def clamp(value, low, high):
    return min(max(value, low), high)


# x and y are floats, and a and b unsigned. h and g are x and y as __half; r and s are they as bfloat16.
EXACT = {
    "__popc(a)": lambda v: v.a.bit_count(),
    "__clz(a)": lambda v: 32 - v.a.bit_length(),
    "__clzll(a)": lambda v: 64 - v.a.bit_length(),
    "__ffs(a)": lambda v: (v.a & -v.a).bit_length(),
    "__brev(a)": lambda v: int(f"{v.a:032b}"[::-1], 2),
    "__byte_perm(a, b, 0x4703)": lambda v: v.a >> 24 | (v.a & 255) << 8 | v.b >> 24 << 16 | (v.b & 255) << 24,
    "__funnelshift_l(a, b, 40)": lambda v: (v.b << 8 | v.a >> 24) % 2**32,
    "__funnelshift_rc(a, b, 40)": lambda v: v.b,
    "__umulhi(a, b)": lambda v: v.a * v.b >> 32,
    "__mulhi(a, b)": lambda v: signed(v.a) * signed(v.b) >> 32,
    "__mul24(a, b)": lambda v: signed(signed(v.a, 24) * signed(v.b, 24)),
    "__usad(a, b, 0)": lambda v: abs(v.a - v.b),
    "__rhadd(int(a), int(b))": lambda v: signed(v.a) + signed(v.b) + 1 >> 1,
    "__dp4a(int(a), int(b), 3)": lambda v: (
        3 + sum(signed(v.a >> n, 8) * signed(v.b >> n, 8) for n in (0, 8, 16, 24))
    ),
    "__fns(a | 1, 0, 1)": lambda v: 0,
    "min(int(a), b)": lambda v: min(v.a, v.b),
    "max(int(a), int(b))": lambda v: max(signed(v.a), signed(v.b)),
    'max(x, nanf(""))': lambda v: v.x,
    "__float_as_uint(x)": lambda v: f32(v.x).view(np.uint32),
    "__float2int_rn(x)": lambda v: round(v.x),
    "__float2int_rd(x * 1073741824.0f)": lambda v: clamp(math.floor(v.x * 2**30), -(2**31), 2**31 - 1),
    "__float2uint_ru(x)": lambda v: max(math.ceil(v.x), 0),
    "__uint2float_rz(a)": lambda v: rounded(v.a, f32, "z"),
    "__fadd_ru(x, y)": lambda v: rounded(Fraction(v.x) + Fraction(v.y), f32, "u"),
    "__fmul_rd(x, y)": lambda v: rounded(v.x * v.y, f32, "d"),
    "__fdiv_rz(x, y)": lambda v: rounded(Fraction(v.x) / Fraction(v.y), f32, "z"),
    "__fmaf_rn(x, y, x)": lambda v: rounded(Fraction(v.x * v.y) + Fraction(v.x), f32),
    "__saturatef(x)": lambda v: clamp(v.x, 0, 1),
    "float(h * g)": lambda v: rounded(v.h * v.g, f16),
    "float(-r + s)": lambda v: rounded(v.s - v.r, bf16),
    "float(__hfma(h, g, h))": lambda v: rounded(v.h * v.g + v.h, f16),
    "float(__hfma_relu(r, s, r))": lambda v: max(rounded(v.r * v.s + v.r, bf16), 0),
    # 7 * 37 lies halfway between two bfloat16 values, and the tiny addend decides.
    "float(__hfma(__nv_bfloat16(7.0f), __nv_bfloat16(37.0f), __nv_bfloat16(-1e-30f)))": lambda v: 258,
    "__high2float(__hfma2(__half2(h, g), __half2(g, g), __half2(h, h)))": lambda v: rounded(
        v.g**2 + v.h, f16
    ),
    "float(hfloor(h))": lambda v: math.floor(v.h),
    "__half2int_ru(h)": lambda v: math.ceil(v.h),
    "__bfloat162int_rn(r)": lambda v: round(v.r),
    "float(__int2bfloat16_rd(int(a)))": lambda v: rounded(signed(v.a), bf16, "d"),
    "float(__shfl_sync(~0u, h, threadIdx.x))": lambda v: v.h,
    "float(__nv_fp8_e4m3(x))": lambda v: rounded(v.x, ml_dtypes.float8_e4m3fn),
    "float(__nv_fp8_e5m2(x))": lambda v: rounded(v.x, ml_dtypes.float8_e5m2),
}
# With the error allowed, both relative and absolute, which a GPU's approximations also keep to.
APPROXIMATE = {
    "rsqrtf(y)": (lambda v: v.y**-0.5, 1e-6),
    "__expf(x)": (lambda v: math.exp(v.x), 1e-5),
    "__logf(y)": (lambda v: math.log(v.y), 1e-5),
    "__sinf(x)": (lambda v: math.sin(v.x), 1e-5),
    "__powf(y, x)": (lambda v: v.y**v.x, 1e-4),
    "__fdividef(x, y)": (lambda v: v.x / v.y, 1e-6),
    "sinpif(x)": (lambda v: math.sin(math.pi * v.x), 1e-6),
    "cospi(double(x))": (lambda v: math.cos(math.pi * v.x), 1e-13),
    "erfinv(x / 9.0)": (lambda v: NormalDist().inv_cdf((v.x / 9 + 1) / 2) / 2**0.5, 1e-13),
    "normcdfinv(y / 9.0)": (lambda v: NormalDist().inv_cdf(v.y / 9), 1e-13),
    "normcdff(x)": (lambda v: NormalDist().cdf(v.x), 1e-6),
    "rnorm3df(x, y, 1)": (lambda v: 1 / math.hypot(v.x, v.y, 1), 1e-6),
    "float(hexp(h))": (lambda v: math.exp(v.h), 2e-3),
    "float(hsqrt(s))": (lambda v: v.s**0.5, 1e-2),
    "__low2float(h2rcp(__half2(g, g)))": (lambda v: 1 / v.g, 2e-3),
}
TABLE = {text: (reference, 0) for text, reference in EXACT.items()} | APPROXIMATE
ROWS = "\n  ".join(f"out[{row} * 32 + threadIdx.x] = {text};" for row, text in enumerate(TABLE))
SOURCE = f"""
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <icffi.h>

__global__ void evaluate_kernel(const float* reals, const unsigned* words, double* out) {{
  const float x = reals[threadIdx.x], y = reals[32 + threadIdx.x];
  const unsigned a = words[threadIdx.x], b = words[32 + threadIdx.x];
  const __half h(x), g(y);
  const __nv_bfloat16 r(x), s(y);
  {ROWS}
}}

ICFFI_KERNEL(evaluate)(icffi::LaunchParams p, icffi::In<float> reals, icffi::In<unsigned> words,
                       icffi::Out<double> out) {{
  return icffi::launch(icffi::blocks(p, 1, 32), evaluate_kernel, reals.ptr, words.ptr, out.ptr);
}}
"""

_random = np.random.default_rng(0)
REALS = np.array([[0, 0.5, 1.5, -2.5, *_random.uniform(-8, 8, 28)], _random.uniform(0.1, 8, 32)], f32)
WORDS = np.array(
    [[0, 1, 2**31, 2**32 - 1, *_random.integers(2**32, size=28)], _random.integers(2**32, size=32)], np.uint32
)


class Lane:
    """One thread's inputs, as Python numbers."""

    def __init__(self, lane):
        self.x, self.y = REALS[:, lane].tolist()
        self.a, self.b = WORDS[:, lane].tolist()
        self.h, self.g = REALS[:, lane].astype(f16).tolist()
        self.r, self.s = REALS[:, lane].astype(bf16).astype(f32).tolist()


def evaluate(lib):
    out = np.full((len(TABLE), 32), np.nan)
    lib.evaluate(REALS, WORDS, out)
    return dict(zip(TABLE, out, strict=True))
