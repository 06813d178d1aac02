// The C functions that every library exports. Compiles as C11. No kernel can collide with them, since a
// kernel's symbol starts with "icffi_".
//
// A function that takes (text, capacity) works like snprintf: it returns the whole length without the
// terminator, writes at most capacity bytes, always terminates them, and never cuts a UTF-8 character.
#ifndef ICFFI_INTERFACE_H
#define ICFFI_INTERFACE_H

#include <stddef.h>
#include <stdint.h>

#ifndef ICFFI_ABI_H  // `icffi header` pastes both files into one
#include "abi.h"
#endif

#ifdef __cplusplus
extern "C" {
#endif

// Gives a NewArray<T> its memory. The caller puts it at the start of a struct of its own. allocate gets the
// shape, in elements, and returns 0 for success. The caller owns the memory, even if the wrapper then fails.
typedef struct IcffiNewArray {
  int (*allocate)(struct IcffiNewArray* self, int64_t ndim, const int64_t* shape, void** memory);
} IcffiNewArray;

// What IcffiAllocator's allocate returns to leave one Scratch to the library's own pool.
#define ICFFI_ALLOCATOR_DECLINES ((void*)1)

// Gives a Scratch its memory. allocate returns it aligned to 256 bytes, or null if there is none. Work that
// uses it may still be queued on the stream when release is called.
typedef struct IcffiAllocator {
  void* (*allocate)(struct IcffiAllocator* self, uint64_t bytes, IcffiStream stream);
  void (*release)(struct IcffiAllocator* self, void* memory, IcffiStream stream);
} IcffiAllocator;

#pragma GCC visibility push(default)

uint32_t icffilib_abi_version(void);

// The compiler's view of IcffiLaunchParams, then of IcffiBufferDesc: size and alignment, then each field's
// offset and size. The library owns the table; *count receives its length.
const uint32_t* icffilib_layout(size_t* count);

// Every kernel with its parameters' types, as JSON.
size_t icffilib_describe(char* text, size_t capacity);

size_t icffilib_kernel_count(void);

// Without the "icffi_" prefix. Empty past the last kernel.
size_t icffilib_kernel_name(size_t index, char* text, size_t capacity);

// Runs a kernel on a device (-1 for the current one) and returns its status, 0 for success. arguments[i]
// points at sizes[i] bytes, IcffiLaunchParams first. The count, sizes and alignments are checked.
int icffilib_run(const char* name, int device, size_t count, void* const* arguments, const size_t* sizes);

// icffilib_run in two steps and without its checks. icffilib_find returns null for an unknown name.
const void* icffilib_find(const char* name);
int icffilib_call(const void* kernel, int device, void* const* arguments);

// icffilib_call, with each Scratch that this thread makes meanwhile taken from an allocator. Null is the
// library's own pool.
int icffilib_call_with(const void* kernel, int device, void* const* arguments, IcffiAllocator* allocator);

// Destroys the object of a Handle, given its two fields, with that device current. Returns a status.
int icffilib_destroy(int device, void* pointer, void (*destroy)(void*));

// For a bare kernel, writes four values: its registers for each thread, its static shared memory and local
// memory in bytes, and the threads of its largest block; -1 for what the target cannot tell. For a variable,
// writes one: its address on that device. Returns a status.
int icffilib_inspect(const char* name, int device, int64_t* values);

// Why this thread's last run, call or destroy failed. Empty after a success.
size_t icffilib_last_error(char* text, size_t capacity);

// The kind of that failure: a status such as "cudaErrorInvalidValue", or "refused" (bad arguments),
// "exception" (the wrapper threw), "status" (another library's code, through ICFFI_TRY) or "index" (an index
// out of range, under ICFFI_DEBUG).
size_t icffilib_last_error_name(char* text, size_t capacity);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
