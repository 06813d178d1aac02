// The C interface and the launch path, for a library whose files do not include icffi.h. They are compiled
// apart from those files so that the build cache keeps them.
#include "exports.h"
#include "launch.h"

#ifdef ICFFI_TARGET_CUDA
[[gnu::used]] static const auto icffi_launch_on_gpu = &icffi::detail::launch_on_gpu;
#endif
