// icffi::launch: the checks that every target shares, then the target's own way to start a kernel.
#pragma once

#include "geometry.h"

#if defined(ICFFI_TARGET_CUDA) && !defined(__CUDA_ARCH__) && !defined(ICFFI_LINKS_RUNTIME)
#include "launch_cuda.h"
#endif

namespace icffi {
namespace detail ICFFI_LOCAL {

#ifdef ICFFI_LINKS_RUNTIME  // The builder then links runtime.cpp.
cudaError_t launch_on_gpu(const LaunchConfig& config, const void* kernel, void** arguments,
                          const size_t* sizes);
#endif

inline cudaError_t check_geometry(const LaunchConfig& config) {
  const Extent &grid = config.grid, &block = config.block;
  ICFFI_REQUIRE(!grid.is_unset() && !block.is_unset(),
                "this kernel takes its geometry from the caller: pass grid= and block=");
  ICFFI_REQUIRE(grid.within({2147483647, 65535, 65535}), "grid ", grid,
                " is outside the limits of 1 to (2147483647, 65535, 65535)");
  ICFFI_REQUIRE(block.within({1024, 1024, 64}) && block.x * block.y * block.z <= 1024, "block ", block,
                " is outside the limits of 1 to (1024, 1024, 64) and 1024 threads");
  ICFFI_REQUIRE(config.cluster_size.is_unset() || config.cluster_size.within(grid), "cluster ",
                config.cluster_size, " does not fit grid ", grid);
  return cudaSuccess;
}

template <class Parameter, class Argument>
constexpr bool drops_const = false;

template <class T>
constexpr bool drops_const<T*, const T*> = !std::is_const_v<T>;

template <class Parameter, class Argument>
cudaError_t check_argument(const Argument& argument, int position) {
  static_assert(!(std::is_integral_v<Parameter> && std::is_floating_point_v<Argument>),
                "a floating-point argument would be truncated: cast it, or change the __global__ parameter");
  if constexpr (std::is_integral_v<Parameter> && std::is_integral_v<Argument>) {
    // The unary plus prints a char as a number.
    ICFFI_REQUIRE(__int128{static_cast<Parameter>(argument)} == __int128{argument}, "argument ", position,
                  " of the __global__ function is ", +argument, ", which does not fit its ",
                  8 * sizeof(Parameter), "-bit ", std::is_signed_v<Parameter> ? "signed" : "unsigned",
                  " parameter");
  }
  return cudaSuccess;
}

template <class... Parameter>
cudaError_t start(const LaunchConfig& config, void (*kernel)(Parameter...),
                  const std::type_identity_t<Parameter>&... arguments) {
  [[maybe_unused]] const void* addresses[] = {&arguments..., nullptr};
#if !defined(ICFFI_TARGET_CUDA)
  ICFFI_REQUIRE(config.cluster_size.is_unset() && !config.is_cooperative,
                "the " ICFFI_TARGET_NAME " target has no cluster or cooperative launch");
#endif
#if defined(ICFFI_TARGET_CPU)
  return cpu::launch(kernel, config.grid.narrow(), config.block.narrow(), config.shared_bytes, config.stream,
                     arguments...);
#elif defined(ICFFI_TARGET_HIP)
  return hipLaunchKernel(reinterpret_cast<const void*>(kernel), config.grid.narrow(), config.block.narrow(),
                         const_cast<void**>(addresses), config.shared_bytes, config.stream);
#elif defined(__CUDA_ARCH__)
  return cudaSuccess;  // The device pass only reads host code.
#else
  static constexpr size_t sizes[] = {sizeof(Parameter)..., 0};
  return launch_on_gpu(config, reinterpret_cast<const void*>(kernel), const_cast<void**>(addresses), sizes);
#endif
}

}  // namespace detail ICFFI_LOCAL

// Launches kernel(arguments...) on the caller's stream. config comes from cover, cover_strided or blocks, or
// is the caller's LaunchParams.
template <class... Parameter, class... Argument>
static cudaError_t launch(const LaunchConfig& config, void (*kernel)(Parameter...),
                          const Argument&... arguments) {
  static_assert(sizeof...(Parameter) == sizeof...(Argument),
                "icffi::launch needs one argument for each parameter of the __global__ function");
  if constexpr (sizeof...(Parameter) == sizeof...(Argument)) {
    static_assert(!(detail::drops_const<Parameter, Argument> || ...),
                  "an In's ptr is const: declare the __global__ function's parameter as const T*, or use "
                  "Out<T> if it is written");
  }
  if (config.refusal || !config.has_work) return config.refusal;
  if (detail::may_have_failed() && detail::failure.no_scratch) return detail::failure.no_scratch;
  cudaError_t status = detail::check_geometry(config);
  [[maybe_unused]] int position = 0;
  ((status = status ? status : detail::check_argument<Parameter>(arguments, ++position)), ...);
  return status ? status : detail::start(config, kernel, arguments...);
}

// The first call of a kernel launched with LaunchConfig::dependent: waits until the work ahead has ended, and
// lets the next kernel get ready. Loads through __restrict__ pointers may be moved above it, so use none.
__device__ inline void wait_for_previous() {
#if defined(ICFFI_TARGET_CUDA) && defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace icffi
