// One kernel for each kind of parameter. The wrappers work on the host and report what arrived, so that a C
// program can check its calling convention against theirs.
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <icffi.h>

#include <cuda/std/complex>

using icffi::In, icffi::LaunchParams, icffi::Optional, icffi::Out, icffi::Result;

namespace shapes {
enum class Mode : uint8_t { fast, exact = 7, None = 200 };
enum Wide : uint64_t { small = 1, huge = UINT64_MAX };
ICFFI_ENUM(Wide, small, huge)

struct Point {
  float x, y = 1.5f;
};
ICFFI_STRUCT(Point, x, y)
}  // namespace shapes

struct Config {
  char tag = 'a';
  shapes::Point corners[2];
  In<float> weights;
  shapes::Mode mode = shapes::Mode::exact;
  int grid[2][3];
};
ICFFI_STRUCT(Config, tag, corners, weights, mode, grid)

struct Gapped {  // travels in two floating-point registers, which filler bytes would change
  float first;
  alignas(8) float second;
};
ICFFI_STRUCT(Gapped, first, second)

struct Mixed {
  int32_t count;
  __half scale;
  double weight;
};
ICFFI_STRUCT(Mixed, count, scale, weight)

#pragma pack(push, 1)
struct Packed {
  char tag;
  int32_t count;
};
#pragma pack(pop)
ICFFI_STRUCT(Packed, tag, count)

struct alignas(32) Aligned {
  int32_t count;
};
ICFFI_STRUCT(Aligned, count)

struct Paired {
  __half2 pair;
};
ICFFI_STRUCT(Paired, pair)

__global__ void saxpy_kernel(const float* x, float* y, float a, uint64_t n) {
  for (uint64_t i : icffi::grid_stride(n)) y[i] += a * x[i];
}

ICFFI_KERNEL(saxpy)(LaunchParams p, In<float> x, Out<float> y, float a) {
  ICFFI_REQUIRE(x.len == y.len, "größe: ", x.len, " and ", y.len);
  return icffi::launch(icffi::cover(p, y.len), saxpy_kernel, x.ptr, y.ptr, a, y.len);
}

ICFFI_KERNEL(daxpy)(LaunchParams, In<double> x, Out<double> y, double a) { return cudaSuccess; }
ICFFI_OVERLOADS(axpy, saxpy, daxpy)

template <class... T>
cudaError_t report(Out<double> seen, T... values) {
  ICFFI_REQUIRE(seen.len == sizeof...(T));
  ((*seen.ptr++ = static_cast<double>(values)), ...);
  return cudaSuccess;
}

ICFFI_KERNEL(scalars)(LaunchParams, bool flag, __half h, long long big, __nv_bfloat16 b, icffi::tf32 t,
                      __nv_fp8_e4m3 tiny, cuda::std::complex<float> c, cuda::std::complex<double> z,
                      Out<double> seen) {
  return report(seen, flag, float(h), big, float(b), float(t), float(tiny), c.real(), c.imag(), z.real(),
                z.imag());
}

ICFFI_KERNEL(vectors)(LaunchParams, char3 c, float3 f, __half2 h, int4 i, double2 d, float1 one,
                      Out<double> seen) {
  return report(seen, c.z, f.x, f.z, float(h.x), float(h.y), i.x, i.w, d.y, one.x);
}

ICFFI_KERNEL(structs)(LaunchParams, Gapped gapped, Mixed mixed, Packed packed, Aligned aligned, Paired paired,
                      Config config, Out<double> seen) {
  return report(seen, gapped.first, gapped.second, mixed.count, float(mixed.scale), mixed.weight,
                int(packed.count), aligned.count, float(paired.pair.y), config.corners[1].y,
                config.weights.len, int(config.mode), config.grid[1][2]);
}

ICFFI_KERNEL(holders)(LaunchParams, Optional<float> bias, icffi::List<In<float>> parts,
                      icffi::HostIn<int32_t> sizes, icffi::InTensor<float, 2> dense,
                      icffi::InTensor<float, 3, icffi::Rows> rows,
                      icffi::OutTensor<float, 1, icffi::Strided> strided, CUtensorMap map, Out<double> seen) {
  return report(seen, bias.present, *bias, parts[1].len, sizes[2], dense.shape[1], rows.strides[1],
                strided.strides[0], map.opaque[15]);
}

ICFFI_KERNEL(buffers)(LaunchParams, In<void> raw, icffi::Overwrite<float4> quads, In<shapes::Point> points,
                      Optional<Out<__nv_bfloat16>> extra, In<float[3]> triples) {
  return cudaSuccess;
}

ICFFI_KERNEL(results)(LaunchParams, shapes::Mode mode, shapes::Wide wide, Result<int32_t> code,
                      Result<shapes::Point> point) {
  code = int(mode) + (wide == shapes::huge);
  point = {3, 4};
  return cudaSuccess;
}
