// One of each addition of format 2. The wrappers launch nothing, so a C program can pass host memory.
#include <icffi.h>

using namespace icffi;

enum class Rounding { down, auto_ };

namespace {
struct Plan {
  int size;
};
}  // namespace

ICFFI_KERNEL(shaped)(LaunchParams, InArray<float, ""> start, InArray<float, "m n", Rows> rows,
                     InArray<float, "*batch n", Strided> any, Anywhere<Out<float>> placed,
                     NewArray<double, "*batch 5"> seen) {
  const double values[] = {*start.ptr, double(rows.stride(0)), double(any.stride(-1)), double(placed.on_host),
                           double(seen.ndim)};
  memcpy(seen.ptr, values, sizeof values);
  return cudaSuccess;
}

ICFFI_KERNEL(sized)(LaunchParams, NewArray<float> out, Result<int> rank, int rows = 2,
                    Rounding rounding = Rounding::auto_, Str label = "a, b", Optional<float> bias = {}) {
  ICFFI_TRY(out.allocate({rows, label.len}));
  rank = out.ndim;
  return cudaSuccess;
}

ICFFI_KERNEL(make_plan)(LaunchParams, int size, Result<Handle<Plan>> plan) {
  plan = make_handle<Plan>(size);
  return cudaSuccess;
}

ICFFI_KERNEL(plan_size)(LaunchParams, Handle<Plan> plan, Result<int> size, Optional<float> unused) {
  size = plan->size;
  return cudaSuccess;
}

ICFFI_GENERIC(first, (T, float, int32_t))(LaunchParams, InArray<T, "n"> x, Result<T> value) {
  value = x.ptr[0];
  return cudaSuccess;
}
