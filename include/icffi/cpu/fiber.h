// Fibers: stacks, and switching between them.
#pragma once

#include <stddef.h>
#include <sys/mman.h>

#if !defined(__x86_64__) || defined(ICFFI_CPU_UCONTEXT)
#include <ucontext.h>
#endif
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)0)
#endif

#pragma GCC visibility push(hidden)
namespace icffi::cpu {

// More than the 512 KiB that a GPU gives a thread. Only touched pages cost memory, and the odd 320 bytes
// spread the stacks' tops over the cache's sets.
inline constexpr size_t stack_bytes = 640 * 1024 + 320;

// Address space for `count` stacks, or null.
inline char* reserve_stacks(size_t count) {
  void* start = mmap(nullptr, count * stack_bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  madvise(start, count * stack_bytes, MADV_NOHUGEPAGE);  // huge pages would make all of it resident
  return static_cast<char*>(start);
}

#if defined(__x86_64__) && !defined(ICFFI_CPU_UCONTEXT)

// swapcontext makes a system call, which would be most of a barrier's cost.
struct Registers {
  void *stack, *frame, *resume;

  void prepare(char* bottom, void (*entry)()) {
    void** top = reinterpret_cast<void**>(bottom + stack_bytes) - 1;
    *top = nullptr;  // the return address, where backtraces stop
    *this = {top, nullptr, reinterpret_cast<void*>(entry)};
  }

  [[gnu::always_inline]] void swap(Registers* to) {
    Registers* from = this;
    asm volatile(
        "lea 1f(%%rip), %%rax; mov %%rsp, (%0); mov %%rbp, 8(%0); mov %%rax, 16(%0);"
        "mov (%1), %%rsp; mov 8(%1), %%rbp; jmp *16(%1); 1:"
        : "+D"(from), "+S"(to)
        :
        : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0", "xmm1",
          "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13",
          "xmm14", "xmm15", "cc", "memory");
  }
};

#else

struct Registers {
  ucontext_t context;

  void prepare(char* bottom, void (*entry)()) {
    getcontext(&context);
    context.uc_stack = {.ss_sp = bottom, .ss_flags = 0, .ss_size = stack_bytes};
    makecontext(&context, entry, 0);
  }

  void swap(Registers* to) { swapcontext(&context, &to->context); }
};

#endif

struct Fiber {
  Registers registers;
  const void* bottom;
  size_t bytes;

  void prepare(char* stack, void (*entry)()) {
    registers.prepare(stack, entry);
    bottom = stack;
    bytes = stack_bytes;
  }

  // A new fiber's first call. AddressSanitizer follows the switches, and says where the last stack lies.
  static void arrive_from([[maybe_unused]] Fiber& previous) {
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_finish_switch_fiber(nullptr, &previous.bottom, &previous.bytes);
#endif
  }

  // Returns when some fiber switches back. noipa: callers must assume that every scratch register is lost.
  [[gnu::noipa]] void switch_to(Fiber& other) {
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_start_switch_fiber(nullptr, other.bottom, other.bytes);
#endif
    registers.swap(&other.registers);
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_finish_switch_fiber(nullptr, nullptr, nullptr);
#endif
  }
};

}  // namespace icffi::cpu
#pragma GCC visibility pop
