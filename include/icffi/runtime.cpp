// The C interface and the launch path. icffi's builder compiles them beside a library's own files, and not
// into each of them, so that the build cache keeps them.
#undef ICFFI_LINKS_RUNTIME
#include "exports.h"
#include "launch.h"

#ifdef ICFFI_TARGET_CUDA
[[gnu::used]] static const auto icffi_launch_on_gpu = &icffi::detail::launch_on_gpu;
#endif
