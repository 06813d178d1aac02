// Each indexed_ kernel must compile to the same instructions as its raw_ twin.
#include <icffi.h>

using namespace icffi;

#define TWINS(name, X, indexed, raw)                                                                  \
  extern "C" __global__ void indexed_##name(X x, int i, int j, int64_t k) { indexed += threadIdx.x; } \
  extern "C" __global__ void raw_##name(X x, int i, int j, int64_t k) { raw += threadIdx.x; }

using Dense = OutTensor<float, 2>;
using Cube = OutArray<float, "a b c">;
using Pitched = OutTensor<float, 2, Rows>;
using View = OutArray<float, "m n", Strided>;
using AnyRank = OutArray<float, "*batch d">;

TWINS(buffer, Out<float>, x[i], x.ptr[i])
TWINS(unsigned_index, Out<float>, x[blockIdx.x], x.ptr[blockIdx.x])
TWINS(flat, AnyRank, x[k], x.ptr[k])
TWINS(dense, Dense, x(i, j), x.ptr[i * x.shape[1] + j])
TWINS(cube, Cube, x(i, j, k), x.ptr[(i * x.shape[1] + j) * x.shape[2] + k])
TWINS(rows, Pitched, x(i, j), x.ptr[i * x.strides[0] + j])
TWINS(strided, View, x(i, j), x.ptr[i * x.strides[0] + j * x.strides[1]])
TWINS(any_rank, AnyRank, x(i, j), x.ptr[i * x.shape[1] + j])
