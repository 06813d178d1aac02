// threadIdx, blockIdx, blockDim and gridDim.
#pragma once

#include <vector_types.h>

#pragma GCC visibility push(hidden)
namespace icffi::cpu {

struct Position {
  uint3 thread, block;
  dim3 block_size, grid_size;

  unsigned rank() const { return thread.x + block_size.x * (thread.y + block_size.y * thread.z); }
};

// A library's thread_local costs a call at each use. The compiler moves a const function out of loops.
[[gnu::const, gnu::noinline]] inline Position& position() noexcept {
  static constinit thread_local Position here{};
  return here;
}

template <auto Member>
struct Builtin {
  operator uint3() const { return position().*Member; }
  operator dim3() const { return position().*Member; }
};

// `threadIdx.x` is rewritten to `resolve(threadIdx).x`. A macro would break `dim3 blockDim(16, 16);`.
template <auto Member>
const auto& resolve(const Builtin<Member>&) {
  return position().*Member;
}

template <class T>
constexpr T&& resolve(T&& users_variable) {
  return static_cast<T&&>(users_variable);
}

}  // namespace icffi::cpu

constexpr icffi::cpu::Builtin<&icffi::cpu::Position::thread> threadIdx;
constexpr icffi::cpu::Builtin<&icffi::cpu::Position::block> blockIdx;
constexpr icffi::cpu::Builtin<&icffi::cpu::Position::block_size> blockDim;
constexpr icffi::cpu::Builtin<&icffi::cpu::Position::grid_size> gridDim;
constexpr int warpSize = 32;

#pragma GCC visibility pop
