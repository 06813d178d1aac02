// One block's threads, run as fibers on one core.
//
// A fiber runs thread after thread until one has to wait, and only then is another fiber started: a kernel
// without barriers is a plain loop. Once every thread waits or has returned, the scheduler completes what
// can be completed. If nothing can, the block would hang on a GPU, and that is an error.
#pragma once

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <utility>

#include "icffi/cpu/call.h"
#include "icffi/cpu/fiber.h"
#include "icffi/cpu/position.h"

#pragma GCC visibility push(hidden)
namespace icffi::cpu {

inline constexpr unsigned max_threads = 1024;

// Where a function was called from, when used as its default argument.
struct Site {
  const char* file;
  int line;
  Site(const char* file = __builtin_FILE(), int line = __builtin_LINE()) : file(file), line(line) {}
};

struct Thread;
// What a warp operation gives `lane`, once the lanes of `group` have all arrived.
using Combine = uint64_t (*)(const Thread* warp, unsigned group, unsigned lane);

struct Thread {
  Fiber fiber;
  uint3 index;
  unsigned mask, source;  // of a warp operation: who takes part, and whose value is wanted
  uint64_t value, result;
  Combine combine;
  const char* operation;
  Site site;
};

// Lane masks. A thread that has not returned is in exactly one of them.
struct Warp {
  unsigned ready, at_barrier, at_warp_operation, at_activemask;
  unsigned live() const { return ready | at_barrier | at_warp_operation | at_activemask; }
};

struct Block;
inline constinit thread_local Block* block = nullptr;  // null outside a kernel

struct Block {
  const char* kernel;
  void (*run_threads)(const void* body);
  const void* body;

  Position* at;
  char* stacks;
  Fiber scheduler, starting;
  Thread threads[max_threads];
  Warp warps[max_threads / 32];
  unsigned size, started, row_end;
  Thread* current;  // null until the running thread has waited once
  Thread* turn;     // lane 0 of the warp that is running
  unsigned queue;   // its lanes that have yet to run
  bool failed;
  unsigned pending_votes, barrier_votes;  // of the barrier being reached, and of the last one released
  unsigned polls;

  // Called by a fiber that has run a row of threads: moves on to the next row, if that is its to run.
  [[gnu::noinline]] bool next_row() {
    if (current) return false;
    at->thread.x = 0;
    if (++at->thread.y < at->block_size.y) return true;
    at->thread.y = 0;
    if (++at->thread.z < at->block_size.z) return true;
    started = size;
    return false;
  }

  Thread& self() {
    if (current) return *current;
    started = at->rank() + 1;
    current = &threads[started - 1];
    current->index = at->thread;
    current->fiber.bottom = starting.bottom;
    current->fiber.bytes = starting.bytes;
    return *current;
  }

  unsigned rank(const Thread& thread) const { return &thread - threads; }

  // Suspends the calling thread until the scheduler has moved it from `state` to `ready`.
  void wait(Thread& thread, unsigned Warp::* state) {
    warps[rank(thread) / 32].*state |= 1u << rank(thread) % 32;
    thread.fiber.switch_to(next_fiber());
  }

  void leave() {
    Fiber& ended = current ? current->fiber : starting;
    ended.switch_to(next_fiber());
  }

  // Ends the launch, as a fault does on a GPU. The fibers are dropped where they stand.
  [[noreturn, gnu::cold]] void fault(cudaError_t code, Site site, const char* what, const char* detail = "") {
    fail(code, "%s:%d: %s%s, in %s, block (%u, %u, %u), thread (%u, %u, %u)", site.file, site.line, what,
         detail, kernel, at->block.x, at->block.y, at->block.z, at->thread.x, at->thread.y, at->thread.z);
    failed = true;
    queue = 0;
    leave();
    __builtin_unreachable();
  }

  void start() {
    memset(warps, 0, sizeof warps);
    started = pending_votes = 0;
    const unsigned width = row_end = at->block_size.x, height = at->block_size.y;
    while (started < size && !failed) {
      const unsigned row = started / width;
      at->thread = {started % width, row % height, row / height};
      current = nullptr;
      starting.prepare(stacks + started * stack_bytes, enter);
      scheduler.switch_to(starting);
    }
    row_end = 0;
  }

  // Lets every thread run as far as it can. False when the block has ended.
  [[gnu::noinline]] bool advance() {
    if (failed) return false;
    bool moved = false, live = false;
    for (unsigned first = 0; first < size; first += 32) {
      Warp& warp = warps[first / 32];
      if (warp.at_warp_operation) complete_operations(warp, &threads[first]);
      if (warp.at_activemask) complete_activemask(warp, &threads[first]);
      moved |= warp.ready != 0;
      turn = &threads[first];
      if ((queue = std::exchange(warp.ready, 0))) scheduler.switch_to(next_fiber());
      if (failed) return false;
      live |= warp.live() != 0;
    }
    if (live && !moved) release_barrier();
    return live && !failed;
  }

 private:
  // A warp's lanes hand over to each other. Going through the scheduler would take twice as long.
  Fiber& next_fiber() {
    if (!queue) return scheduler;
    current = &turn[__builtin_ctz(queue)];
    queue &= queue - 1;
    at->thread = current->index;
    return current->fiber;
  }

  static void enter() {
    Fiber::arrive_from(block->scheduler);
    block->run_threads(block->body);
    block->leave();
  }

  template <class Test>
  static unsigned lanes_where(unsigned lanes, Test test) {
    unsigned found = 0;
    for (; lanes; lanes &= lanes - 1) found |= unsigned{test(__builtin_ctz(lanes))} << __builtin_ctz(lanes);
    return found;
  }

  // Lanes that have returned count as arrived, as on a GPU.
  static void complete_operations(Warp& warp, Thread* lanes) {
    const unsigned live = warp.live();
    for (unsigned left = warp.at_warp_operation; left;) {
      const Thread& first = lanes[__builtin_ctz(left)];
      const unsigned needed = first.mask & live;
      const unsigned group = lanes_where(left, [&](unsigned lane) {
        return (lanes[lane].mask & live) == needed && lanes[lane].combine == first.combine;
      });
      left &= ~group;
      if (group != needed) continue;
      for (unsigned rest = group; rest; rest &= rest - 1)
        lanes[__builtin_ctz(rest)].result = first.combine(lanes, group, __builtin_ctz(rest));
      warp.at_warp_operation &= ~group;
      warp.ready |= group;
    }
  }

  // The lanes that stand at the same line are the converged ones.
  static void complete_activemask(Warp& warp, Thread* lanes) {
    for (unsigned rest = warp.at_activemask; rest; rest &= rest - 1) {
      Thread& thread = lanes[__builtin_ctz(rest)];
      thread.result = lanes_where(warp.at_activemask,
                                  [&](unsigned lane) { return lanes[lane].site.line == thread.site.line; });
    }
    warp.ready |= std::exchange(warp.at_activemask, 0);
  }

  void release_barrier() {
    const Thread* first = nullptr;
    for (unsigned base = 0; base < size; base += 32) {
      Warp& warp = warps[base / 32];
      if (warp.at_warp_operation) return report_stuck(warp, &threads[base]);
      for (unsigned lanes = warp.at_barrier; lanes; lanes &= lanes - 1) {
        const Thread& thread = threads[base + __builtin_ctz(lanes)];
        if (!first) first = &thread;
        if (thread.site.line != first->site.line) return report_stuck(*first, thread);
      }
      warp.ready = std::exchange(warp.at_barrier, 0);
    }
    barrier_votes = std::exchange(pending_votes, 0);
  }

  [[gnu::cold]] void report_stuck(const Warp& warp, const Thread* lanes) {
    const Thread& waiting = lanes[__builtin_ctz(warp.at_warp_operation)];
    const unsigned absent = lanes_where(waiting.mask & warp.live(), [&](unsigned lane) {
      return !(warp.at_warp_operation >> lane & 1) || lanes[lane].combine != waiting.combine ||
             ((lanes[lane].mask ^ waiting.mask) & warp.live());
    });
    report_stuck(waiting, lanes[__builtin_ctz(absent)]);
  }

  [[gnu::cold]] void report_stuck(const Thread& one, const Thread& other) {
    fail(cudaErrorLaunchFailure,
         "%s:%d: this %s can never complete: in %s, block (%u, %u, %u), thread %u waits here (mask %#x) for "
         "thread %u, which waits in %s at %s:%d (mask %#x)",
         one.site.file, one.site.line, one.operation, kernel, at->block.x, at->block.y, at->block.z,
         rank(one), one.mask, rank(other), other.operation, other.site.file, other.site.line, other.mask);
    failed = true;
  }
};

// Lets the block's other threads run before this one goes on.
[[gnu::noinline]] inline void pause() {
  if (!block) return;
  block->polls += 1;
  block->wait(block->self(), &Warp::ready);
}

// For operations that a thread may be repeating while it waits for another.
constexpr void poll() {
  if (!__builtin_is_constant_evaluated() && block && ++block->polls % 256 == 0) pause();
}

}  // namespace icffi::cpu
#pragma GCC visibility pop
