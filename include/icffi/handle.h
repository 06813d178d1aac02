// Handle<T>: a C++ object that the caller holds between calls.
#pragma once

#include "parameters.h"

namespace icffi {

// The caller's object, lent for one call.
template <class T>
struct Handle {
  T* ptr;
  void (*destroy)(void*);

  T& operator*() const { return *ptr; }
  T* operator->() const { return ptr; }
};

// What make_handle returns. It destroys the object unless a Result took it, so an early return leaks nothing.
template <class T>
class [[nodiscard]] NewHandle {
 public:
  explicit NewHandle(Handle<T> made) : handle_(made) {}
  NewHandle(NewHandle&& other) : handle_(other.release()) {}
  ~NewHandle() {
    if (handle_.destroy) handle_.destroy(handle_.ptr);
  }

  T& operator*() const { return *handle_.ptr; }
  T* operator->() const { return handle_.ptr; }

  // Gives up the object, which stays reachable through this.
  Handle<T> release() {
    Handle<T> owned = handle_;
    handle_.destroy = nullptr;
    return owned;
  }

 private:
  Handle<T> handle_;
};

template <class T, class... Argument>
static NewHandle<T> make_handle(Argument&&... arguments) {
  auto destroy = [](void* object) { delete static_cast<T*>(object); };
  if constexpr (!std::is_aggregate_v<T>) {
    return NewHandle<T>({new T(static_cast<Argument&&>(arguments)...), destroy});
  } else {  // nvcc 12.0 and Clang 15 cannot make an aggregate with parentheses
    return NewHandle<T>({new T{static_cast<Argument&&>(arguments)...}, destroy});
  }
}

// The caller owns what this holds when the wrapper returns, whether or not it failed.
template <class T>
struct Result<Handle<T>> {
  Handle<T>* ptr;

  void operator=(NewHandle<T>& made) const {
    Handle<T> earlier = *ptr, taken = made.release();
    if (!taken.destroy) return;  // A Result has it already.
    *ptr = taken;
    if (earlier.destroy) earlier.destroy(earlier.ptr);
  }
  void operator=(NewHandle<T>&& made) const { *this = made; }
  void operator=(const Handle<T>&) const {
    static_assert(!std::is_same_v<T, T>, "the caller owns this Handle already: assign make_handle<T>(...)");
  }

  T& operator*() const { return *ptr->ptr; }
  T* operator->() const { return ptr->ptr; }
};

}  // namespace icffi
