#include "hopper.cuh"

ICFFI_ONLY(sm_90a);

ops::Attempt ops::attention::bfloat16_on_hopper(const icffi::LaunchParams& p, const Problem<uint16_t>& job) {
  return attempt_halves<Input::bfloat16>(p, job);
}
