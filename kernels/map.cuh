// One elementwise loop for the reference kernels: out[i] = op(in[i]...).
#pragma once

#include <icffi.h>

namespace reference {

// 16 bytes, the widest load and store.
template <class T>
struct alignas(16) Pack {
  static constexpr int size = 16 / sizeof(T);
  T lane[size];
};

template <class T>
bool is_packable(const T* address) {
  return reinterpret_cast<uintptr_t>(address) % alignof(Pack<T>) == 0;
}

template <class Op, class T, class... In>
__device__ Pack<T> map_pack(Op op, Pack<T> first, In... rest) {
  for (int i = 0; i < Pack<T>::size; ++i) first.lane[i] = op(first.lane[i], rest.lane[i]...);
  return first;
}

// No __restrict__: the output may be one of the inputs.
template <class Op, class T, class... In>
__global__ void map_kernel(Op op, uint64_t packs, uint64_t n, T* out, const In*... in) {
  icffi::wait_for_previous();
  for (uint64_t i : icffi::grid_stride(packs)) {
    reinterpret_cast<Pack<T>*>(out)[i] = map_pack(op, reinterpret_cast<const Pack<T>*>(in)[i]...);
  }
  uint64_t done = packs * Pack<T>::size;
  for (uint64_t i : icffi::grid_stride(n - done)) out[done + i] = op(in[done + i]...);
}

template <class Op, class T, class... In>
cudaError_t map(const icffi::LaunchParams& p, Op op, icffi::Out<T> out, const In*... in) {
  uint64_t packs = (is_packable(out.ptr) && ... && is_packable(in)) ? out.len / Pack<T>::size : 0;
  icffi::LaunchConfig config = icffi::cover_strided(p, packs ? packs : out.len);
  return icffi::launch(config.dependent(icffi::Overlap::in_graphs), map_kernel<Op, T, In...>, op, packs,
                       out.len, out.ptr, in...);
}

}  // namespace reference
