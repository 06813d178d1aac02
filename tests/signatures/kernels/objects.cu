// Handles, text, arrays that stay where they lie, other libraries' element types, and Scratch.
#include <cuda_fp16.h>
#include <icffi.h>

#include <stdexcept>
#include <string_view>

using namespace icffi;

static int live_plans = 0;

namespace plans {

struct Scale {
  float factor;

  explicit Scale(float factor) : factor(factor) { __atomic_add_fetch(&live_plans, 1, __ATOMIC_RELAXED); }
  ~Scale() { __atomic_sub_fetch(&live_plans, 1, __ATOMIC_RELAXED); }
};

struct Counter {
  int value;
};

struct Throwing {
  ~Throwing() noexcept(false) { throw std::runtime_error("thrown by a destructor"); }
};

}  // namespace plans

ICFFI_KERNEL(count_plans)(LaunchParams, Result<int> count) {
  count = __atomic_load_n(&live_plans, __ATOMIC_RELAXED);
  return cudaSuccess;
}

ICFFI_KERNEL(make_plan)(LaunchParams, float factor, Result<Handle<plans::Scale>> plan) {
  plan = make_handle<plans::Scale>(factor);
  return cudaSuccess;
}

// Assigns two plans, of which the second has the factor 2. It can fail before or after that.
ICFFI_KERNEL(remake_plan)(LaunchParams, bool fail_early, bool fail_late, Result<Handle<plans::Scale>> plan) {
  auto first = make_handle<plans::Scale>(1.0f);
  ICFFI_REQUIRE(!fail_early, "failed early");
  plan = first;
  plan = make_handle<plans::Scale>(plan->factor + 1);
  ICFFI_REQUIRE(!fail_late, "failed late");
  return cudaSuccess;
}

ICFFI_KERNEL(make_no_plan)(LaunchParams, Result<Handle<plans::Scale>> plan) { return cudaSuccess; }

ICFFI_KERNEL(make_counter)(LaunchParams, int start, Result<Handle<plans::Counter>> counter) {
  counter = make_handle<plans::Counter>(start);
  return cudaSuccess;
}

ICFFI_KERNEL(make_throwing)(LaunchParams, Result<Handle<plans::Throwing>> made) {
  made = make_handle<plans::Throwing>();
  return cudaSuccess;
}

ICFFI_KERNEL(advance)(LaunchParams, Handle<plans::Counter> counter, Result<int> value) {
  value = ++counter->value;
  return cudaSuccess;
}

ICFFI_KERNEL(product_of)(LaunchParams, List<Handle<plans::Scale>> all, Result<float> product,
                         Optional<Handle<plans::Scale>> extra) {
  product = extra ? extra.value->factor : 1;
  for (auto plan : all) *product *= plan->factor;
  return cudaSuccess;
}

__global__ void scale_kernel(In<float> x, Out<float> y, float factor) {
  for (uint64_t i : grid_stride(x.len)) y[i] = x[i] * factor;
}

ICFFI_KERNEL(apply_plan)(LaunchParams p, Handle<plans::Scale> plan, InArray<float, "*axes"> x,
                         NewArray<float, "*axes"> y) {
  return launch(cover_strided(p, element_count(x)), scale_kernel, x, y, plan->factor);
}

ICFFI_KERNEL(scale_by_name)(LaunchParams p, InArray<float, "n"> x, Str how, NewArray<float, "n"> y) {
  ICFFI_REQUIRE(how == "double" || "négatif" == how, "how is 'double' or 'négatif', not '", how, "'");
  return launch(cover_strided(p, x.size(0)), scale_kernel, x, y, how != "double" ? -1.0f : 2.0f);
}

ICFFI_KERNEL(measure_text)(LaunchParams, Str text, Result<uint64_t> bytes, Result<uint64_t> before_nul) {
  std::string_view view = text;
  bytes = view.size();
  before_nul = strlen(text.ptr);
  return cudaSuccess;
}

// Copies `from` to `offset` in `to`, wherever each lies.
ICFFI_KERNEL(copy_block)(LaunchParams p, Anywhere<InArray<float, "n">> from, Anywhere<Out<float>> to,
                         uint64_t offset, Result<bool> from_host, Result<bool> to_host) {
  ICFFI_REQUIRE(offset <= to.len && uint64_t(from.size(0)) <= to.len - offset, "the block does not fit");
  from_host = from.on_host;
  to_host = to.on_host;
  return cudaMemcpyAsync(to.ptr + offset, from.ptr, from.size(0) * sizeof(float), cudaMemcpyDefault,
                         p.stream);
}

namespace theirs {

struct Half {
  uint16_t bits;
};

}  // namespace theirs

ICFFI_ELEMENT(theirs::Half, __half)

__global__ void copy_sign_kernel(In<theirs::Half> x, theirs::Half sign, Out<theirs::Half> y) {
  for (uint64_t i : grid_stride(x.len)) y[i].bits = (x[i].bits & 0x7FFF) | (sign.bits & 0x8000);
}

ICFFI_KERNEL(copy_sign)(LaunchParams p, InArray<theirs::Half, "n"> x, theirs::Half sign,
                        NewArray<theirs::Half, "n"> y) {
  return launch(cover_strided(p, x.size(0)), copy_sign_kernel, x, sign, y);
}

// y = 6x, by way of a Scratch of x's size plus `spare` elements.
ICFFI_KERNEL(through_scratch)(LaunchParams p, In<float> x, Out<float> y, uint64_t spare,
                              Result<uint64_t> address) {
  ICFFI_REQUIRE(x.len == y.len);
  Scratch<float> doubled(p, x.len + spare);
  address = reinterpret_cast<uintptr_t>(doubled.ptr);
  ICFFI_TRY(launch(cover_strided(p, x.len), scale_kernel, x, doubled, 2.0f));
  return launch(cover_strided(p, x.len), scale_kernel, In<float>{doubled.ptr, x.len}, y, 3.0f);
}

ICFFI_KERNEL(large_scratch)(LaunchParams p, InArray<float, "n"> x, uint64_t spare, NewArray<float, "n"> y) {
  uint64_t address;
  return icffi_through_scratch(p, x, y, spare, {&address});
}

ICFFI_KERNEL(keep_scratch)(LaunchParams p, In<float> x, Result<Handle<Scratch<float>>> kept) {
  kept = make_handle<Scratch<float>>(p, x.len);
  return cudaSuccess;
}
