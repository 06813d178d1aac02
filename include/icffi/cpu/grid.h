// A launch: its limits, and its blocks spread over the cores.
//
// Workers last for one launch. With no pool there is nothing to repair after a fork or to stop at exit.
#pragma once

#include <pthread.h>
#include <sched.h>
#include <time.h>

#include <type_traits>

#include "icffi/cpu/shared.h"

#pragma GCC visibility push(hidden)
namespace icffi::cpu {

inline constexpr dim3 max_block{1024, 1024, 64}, max_grid{0x7FFFFFFF, 65535, 65535};
inline constexpr unsigned max_workers = 1024;

inline unsigned core_count() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : max_workers;
}

// Starting and joining a thread takes about half of this.
inline constexpr int64_t brief_nanoseconds = 100'000;

inline int64_t nanoseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * int64_t{1'000'000'000} + now.tv_nsec;
}

// The most dynamic shared memory that cudaFuncSetAttribute has allowed any kernel of this library.
inline constinit size_t opted_in_shared = 0;

struct Launch;
inline constinit thread_local Launch* pending_launch = nullptr;

// `kernel<<<config>>>(args)` is rewritten to `(Launch(config), kernel(args))`, and a kernel's body to a call
// of `run`. So arguments, overloads and templates are resolved by an ordinary call.
struct Launch {
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
  bool opts_in = false;
  bool only_asks = false;  // for `largest_block`
  unsigned largest_block = 0;
  cudaError_t status = cudaSuccess;
  Launch* outer = std::exchange(pending_launch, this);  // evaluating an argument may launch too

  Launch(dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t stream = nullptr)
      : grid(grid), block(block), shared_bytes(shared_bytes), stream(stream) {}
  Launch(const Launch&) = delete;
  ~Launch() { pending_launch = outer; }

  size_t shared_limit() const {
    const bool large = opts_in || shared_bytes <= __atomic_load_n(&opted_in_shared, __ATOMIC_RELAXED);
    return large ? opt_in_shared_limit : default_shared_limit;
  }

  cudaError_t check(const char* kernel, unsigned bound) const {
    const auto fits = [](dim3 size, dim3 most) {
      return size.x - 1 < most.x && size.y - 1 < most.y && size.z - 1 < most.z;
    };
    if (!fits(grid, max_grid) || !fits(block, max_block) || block.x * block.y * block.z > bound)
      return fail(cudaErrorInvalidConfiguration,
                  "%s cannot be launched with grid (%u, %u, %u) and block (%u, %u, %u): a grid spans 1 to "
                  "(%u, %u, %u), and a block has 1 to %u threads, %u at most along z",
                  kernel, grid.x, grid.y, grid.z, block.x, block.y, block.z, max_grid.x, max_grid.y,
                  max_grid.z, bound, max_block.z);
    if (shared_bytes > shared_limit())
      return fail(cudaErrorInvalidValue,
                  "%s cannot have %zu bytes of dynamic shared memory: the limit is %zu, or %zu with "
                  "icffi::launch or cudaFuncSetAttribute",
                  kernel, shared_bytes, default_shared_limit, opt_in_shared_limit);
    return enqueue(kernel, stream);
  }
};

// Blocks are kept between launches, because faulting their stacks in again costs more than a small kernel.
inline constinit Block* spare_blocks[max_workers] = {};

inline Block* acquire_block(unsigned worker) {
  if (Block* spare = __atomic_exchange_n(&spare_blocks[worker], nullptr, __ATOMIC_ACQ_REL)) return spare;
  Block* made = static_cast<Block*>(calloc(1, sizeof(Block)));
  if (made && (made->stacks = reserve_stacks(max_threads))) return made;
  free(made);
  return nullptr;
}

inline void discard_block(Block* used) {
  if (!used) return;
  munmap(used->stacks, max_threads * stack_bytes);
  free(used);
}

struct Grid {
  const Launch& launch;
  const char* kernel;
  void (*run_threads)(const void* body);
  const void* body;
  bool& was_brief;  // this kernel's last launch
  const int64_t start = nanoseconds();
  const unsigned cores = core_count();
  const uint64_t blocks = uint64_t{launch.grid.x} * launch.grid.y * launch.grid.z;
  const uint64_t chunk = blocks / (cores * 1024) + 1;
  uint64_t next = 0;
  bool failed = false;

  bool has_failed() const { return __atomic_load_n(&failed, __ATOMIC_RELAXED); }
  bool has_work() const { return __atomic_load_n(&next, __ATOMIC_RELAXED) < blocks && !has_failed(); }
  bool is_brief() const { return nanoseconds() - start < brief_nanoseconds; }
  bool wants_help() const { return !__atomic_load_n(&was_brief, __ATOMIC_RELAXED) || !is_brief(); }
};

// Each worker starts the next while blocks remain, so a short launch does not wait for many threads. A kernel
// that was brief last time starts none until it has run for longer.
class Worker {
 public:
  Worker(Grid& grid, unsigned number) : grid(grid), number(number) {}

  [[gnu::noinline]] cudaError_t work() {
    const Call before = call;
    call.last_error = cudaSuccess;
    block = acquire_block(number);
    if (block && begin_shared(grid.launch.shared_bytes, grid.launch.shared_limit())) {
      run_blocks();
      end_shared();
    } else {
      fail(cudaErrorMemoryAllocation, "no memory for the stacks of %s", grid.kernel);
    }
    Block* used = std::exchange(block, nullptr);
    discard_block(number < grid.cores ? __atomic_exchange_n(&spare_blocks[number], used, __ATOMIC_ACQ_REL)
                                      : used);
    outcome = std::exchange(call, before);
    if (outcome.last_error != cudaSuccess) __atomic_store_n(&grid.failed, true, __ATOMIC_RELAXED);
    if (helper) {
      pthread_join(helper_thread, nullptr);
      if (outcome.last_error == cudaSuccess) outcome = helper->outcome;
      delete helper;
    }
    return outcome.last_error == cudaSuccess ? cudaSuccess
                                             : fail(outcome.last_error, "%s", outcome.explanation);
  }

 private:
  void recruit() {
    if (helper || number + 1 == max_workers || !grid.has_work()) return;
    helper = new (std::nothrow) Worker(grid, number + 1);
    const auto entry = [](void* worker) -> void* { return static_cast<Worker*>(worker)->work(), nullptr; };
    if (helper && pthread_create(&helper_thread, nullptr, entry, helper))
      delete std::exchange(helper, nullptr);
  }

  void run_blocks() {
    const dim3 size = grid.launch.grid, threads = grid.launch.block;
    block->at = &(position() = {{}, {}, threads, size});
    block->kernel = grid.kernel;
    block->run_threads = grid.run_threads;
    block->body = grid.body;
    block->size = threads.x * threads.y * threads.z;
    block->failed = false;
    while (!block->failed && grid.has_work()) {
      uint64_t index = __atomic_fetch_add(&grid.next, grid.chunk, __ATOMIC_RELAXED);
      if (!helper && number + 1 < grid.cores && grid.wants_help()) recruit();
      for (const uint64_t end = index + grid.chunk; index < end && index < grid.blocks; ++index) {
        block->at->block = {unsigned(index % size.x), unsigned(index / size.x % size.y),
                            unsigned(index / size.x / size.y)};
        if (!run_block()) break;
      }
    }
    if (number == 0) __atomic_store_n(&grid.was_brief, grid.is_brief(), __ATOMIC_RELAXED);
    // Fibers that were dropped leave their frames' red zones behind.
    if (block->failed) ASAN_UNPOISON_MEMORY_REGION(block->stacks, block->size * stack_bytes);
  }

  bool run_block() {
    scramble_shared();
    block->polls = 0;
    block->start();
    while (block->advance()) {
      block->failed = grid.has_failed();
      // A block that keeps polling may be waiting for one that has no core yet.
      if (block->polls > 1 << 18) {
        block->polls = 0;
        recruit();
        sched_yield();
      }
    }
    return !block->failed;
  }

  Grid& grid;
  const unsigned number;
  Call outcome;
  Worker* helper = nullptr;
  pthread_t helper_thread;
};

[[gnu::noinline]] inline void run_grid(const char* kernel, unsigned bound, void (*run_threads)(const void*),
                                       const void* body, bool& was_brief) {
  Launch* launch = pending_launch;
  if (!launch || block) {
    fail(cudaErrorMissingConfiguration, "%s is a kernel, and can only be launched, from host code", kernel);
    return;
  }
  launch->largest_block = bound;
  if (launch->only_asks) return;
  if ((launch->status = launch->check(kernel, bound)) != cudaSuccess || is_capturing()) return;
  Grid grid{*launch, kernel, run_threads, body, was_brief};
  launch->status = Worker(grid, 0).work();
  call.fatal |= launch->status != cudaSuccess;
  fflush(stdout);  // the kernel's printf
}

constexpr unsigned launch_bounds(unsigned threads = max_threads, unsigned = 0, unsigned = 0) {
  return threads && threads < max_threads ? threads : max_threads;
}

template <class Body>
static void run(const char* kernel, unsigned bound, const Body& body) {
  const auto run_threads = [](const void* shared_body) {
    const Body original = *static_cast<const Body*>(shared_body);
    Block& running = *block;
    Position& at = position();
    do {
      unsigned x = at.thread.x;
      do {
        at.thread.x = x;
        Body own = original;  // a thread may change its parameters
        own();
      } while (++x < running.row_end);  // zero for a thread that has waited, since others ran the rest
    } while (running.next_row());
  };
  static constinit bool was_brief = false;
  run_grid(kernel, bound, run_threads, &body, was_brief);
}

template <class... P>
cudaError_t launch(void (*kernel)(P...), dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream,
                   std::type_identity_t<P>... args) {
  Launch config(grid, block, shared_bytes, stream);
  config.opts_in = true;
  kernel(args...);
  return config.status;
}

// A kernel's __launch_bounds__ are known only inside it, so it is entered and runs no thread.
template <class... P>
unsigned largest_block(void (*kernel)(P...)) {
  alignas(128) static char zeros[(sizeof(P) + ... + 1)];
  Launch config(1, 1, 0, call.stream);
  config.only_asks = true;
  kernel(*reinterpret_cast<P*>(zeros)...);
  return config.largest_block;
}

// Stands for an asm statement, so that the build fails only if code that holds one is used.
[[gnu::error("inline PTX cannot run on the cpu target")]] void inline_ptx();

}  // namespace icffi::cpu
#pragma GCC visibility pop
