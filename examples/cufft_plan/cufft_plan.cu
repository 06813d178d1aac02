// A cuFFT plan that Python holds in a Handle, since making one takes far longer than a transform.
#include <cufft.h>
#include <icffi.h>

#include <complex>
#include <mutex>

ICFFI_ONLY(cuda);

using icffi::Handle, icffi::InArray, icffi::LaunchParams, icffi::NewArray, icffi::Result;

struct Plan {
  cufftHandle cufft;
  int batch, n;
  std::mutex lock;  // A plan holds its stream, and wrappers run in several threads at once.

  Plan(cufftHandle cufft, int batch, int n) : cufft(cufft), batch(batch), n(n) {}
  ~Plan() { cufftDestroy(cufft); }
};

ICFFI_KERNEL(make_plan)(LaunchParams, int batch, int n, Result<Handle<Plan>> plan) {
  ICFFI_REQUIRE(batch > 0 && n > 0, "batch and n must be positive, but are ", batch, " and ", n);
  cufftHandle cufft;
  ICFFI_TRY(cufftPlanMany(&cufft, 1, &n, nullptr, 1, n, nullptr, 1, n / 2 + 1, CUFFT_R2C, batch));
  plan = icffi::make_handle<Plan>(cufft, batch, n);
  return cudaSuccess;
}

ICFFI_KERNEL(rfft)(LaunchParams p, Handle<Plan> plan, InArray<float, "batch n"> signal,
                   NewArray<std::complex<float>, "batch n//2+1"> spectrum) {
  ICFFI_REQUIRE(signal.size(0) == plan->batch && signal.size(1) == plan->n, "the plan is for ", plan->batch,
                " signals of length ", plan->n);
  std::lock_guard lock(plan->lock);
  ICFFI_TRY(cufftSetStream(plan->cufft, p.stream));
  // cuFFT's input is not const, but an out-of-place real-to-complex transform only reads it.
  ICFFI_TRY(cufftExecR2C(plan->cufft, const_cast<float*>(signal.ptr),
                         reinterpret_cast<cufftComplex*>(spectrum.ptr)));
  return cudaSuccess;
}
