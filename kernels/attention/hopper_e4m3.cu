#include "hopper.cuh"

ICFFI_ONLY(sm_90a);

ops::Attempt ops::attention::e4m3_on_hopper(const icffi::LaunchParams& p, const Problem<uint8_t>& job) {
  return attempt<Shape<Input::e4m3, 128, 128, 128, 3>>(p, job);
}
