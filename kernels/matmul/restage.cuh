// Copies operands that Hopper's copy engine cannot address, such as those with odd rows, into workspace that
// it can. The portable kernel would take several times as long as the copy and the product together.
#pragma once

#include "../common/gemm/hopper_matrix.cuh"
#include "../common/hopper/device.cuh"
#include "product.cuh"

namespace ops::hopper {

constexpr int restage_threads = 256;
constexpr int64_t most_restaged_packs = (int64_t{2} << 30) / 16;

// One operand's copy. Its lines run along the axis that is denser in the source.
template <class T>
struct Restaging {
  static constexpr int N = pack_size<T>;
  Tensor4<const T> from;
  Divisor extents[3];  // packs in a line, lines in a matrix, and matrices along the inner batch axis
  int64_t packs = 0;
  Pack<T>* to;

  Restaging() = default;
  explicit Restaging(const Tensor4<const T>& tensor) : from(tensor) {
    int64_t bytes = from.shape[3] * sizeof(T), unit = bytes > 4 * line_bytes ? line_bytes : sizeof(Pack<T>);
    int64_t across = divide_up(bytes, unit) * unit / sizeof(Pack<T>);
    extents[0] = Divisor(across), extents[1] = Divisor(from.shape[2]), extents[2] = Divisor(from.shape[1]);
    packs = count_of(across, from.shape[2], from.shape[1], from.shape[0]);
  }

  Tensor4<const T> result() const {
    Tensor4<const T> tensor = from;
    tensor.ptr = reinterpret_cast<const T*>(to), tensor.strides[3] = 1;
    int64_t stride = N;
    for (int axis = 2; axis >= 0; --axis) tensor.strides[axis] = stride *= extents[2 - axis].value;
    return tensor;
  }

  __device__ void copy(int64_t index) const {
    int64_t rest = extents[0].quotient(index), column = (index - rest * extents[0].value) * N;
    int64_t offset = column * from.strides[3];
    for (int i = 1; i < 3; ++i) {
      int64_t outer = extents[i].quotient(rest);
      offset += (rest - outer * extents[i].value) * from.strides[3 - i], rest = outer;
    }
    to[index] =
        gather<N>(from.ptr + offset + rest * from.strides[0], from.strides[3], from.shape[3] - column);
  }
};

template <class T>
__global__ void __launch_bounds__(restage_threads)
    restage_kernel(const __grid_constant__ Restaging<T> a, const __grid_constant__ Restaging<T> b) {
  icffi::wait_for_previous();
  int64_t index = int64_t{blockIdx.x} * restage_threads + threadIdx.x;
  if (index < a.packs) {
    a.copy(index);
  } else if (index - a.packs < b.packs) {
    b.copy(index - a.packs);
  }
}

// Whether the portable kernel would take longer than a second launch and the copy.
template <class Job>
bool pays_to_restage(const Job& job) {
  float tiles = float(job.batch) * divide_up(job.a.rows, gemm_side) * divide_up(job.b.rows, gemm_side);
  float steps = divide_up(job.a.columns, gemm_depth),
        waves = fmaxf(tiles / current_device().multiprocessors(), 1);
  // The portable kernel's float steps are slow, but the main loop's stores of floats are no quicker than its.
  return sizeof(*job.a.starts.ptr) == 4 ? steps >= 3 : steps * waves >= 5;
}

// Returns multiply(a, b), for the operands as they are or for copies.
template <class Code, class Codec, class Multiply>
Attempt with_copyable(const icffi::LaunchParams& p, const Product<Code, Codec>& job, bool takes_transposed,
                      Multiply multiply) {
  if (!current_device().is_hopper) return {};
  Copyable<const Code> operands[] = {Copyable(job.a), Copyable(job.b)};
  Restaging<Code> copies[2];
  for (int i = 0; i < 2; ++i) {
    auto& operand = operands[i];
    if (operand && (takes_transposed || !operand.is_transposed)) continue;
    if (!operand.is_regular) return {};
    if (operand.is_transposed) operand.transpose();
    int64_t down = llabs(operand.tensor.strides[2]), across = llabs(operand.tensor.strides[3]);
    if (takes_transposed && down > 0 && down < across) operand.transpose();
    copies[i] = Restaging<Code>(operand.tensor);
    if (copies[i].packs <= 0 || copies[i].packs > most_restaged_packs) return {};
  }
  int64_t packs = copies[0].packs + copies[1].packs;
  if (packs == 0) return multiply(operands[0], operands[1]);
  if (!pays_to_restage(job)) return {};

  // Each copy starts on a line of the cache.
  int64_t second = divide_up(copies[0].packs, 8) * 8;
  icffi::Scratch<Pack<Code>> memory(p, second + copies[1].packs);
  if (memory.status) return cudaGetLastError(), Attempt{};  // The portable kernel needs none.
  for (int i = 0; i < 2; ++i) {
    copies[i].to = memory.ptr + i * second;
    if (copies[i].packs) operands[i].tensor = copies[i].result();
  }
  icffi::LaunchConfig config = icffi::blocks(p, divide_up(packs, restage_threads), restage_threads);
  cudaError_t status =
      icffi::launch(config.dependent(overlap_for(32 * packs)), restage_kernel<Code>, copies[0], copies[1]);
  return status ? Attempt{status, true} : multiply(operands[0], operands[1]);
}

}  // namespace ops::hopper
