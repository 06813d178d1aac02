// The fast route behind icffi::launch. Updating and launching a one-node graph costs about half of a plain
// launch. Every function here gives up, having launched nothing, when in doubt.
#pragma once

#include <stdlib.h>
#include <string.h>

#include "driver.h"

namespace icffi {
namespace detail ICFFI_LOCAL {

// One launch, as both routes take it.
struct Request {
  const void* kernel;
  NodeParams node;  // all but the function
  cudaStream_t stream;
  const size_t* argument_sizes;  // ends with a zero; null if they are not known
  bool is_handle;                // `kernel` is a cudaKernel_t, and not a host function's address
};

inline Request request_for(const void* kernel, dim3 grid, dim3 block, size_t shared_bytes,
                           cudaStream_t stream, void** arguments) {
  unsigned shared = shared_bytes >> 31 ? 1u << 31 : shared_bytes;  // Too much must not wrap to a valid size.
  NodeParams node{nullptr, {grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, shared, arguments, {}};
  return {kernel, node, stream ? stream : default_stream, nullptr, false};
}

inline unsigned attribute_changes;  // counts the calls of cudaFuncSetAttribute that a node may not follow

template <class T>
T peek(const T& shared) {
  return __atomic_load_n(&shared, __ATOMIC_RELAXED);
}

template <class T>
void poke(T& shared, T value) {
  __atomic_store_n(&shared, value, __ATOMIC_RELAXED);
}

// Never waits: the holder may be blocked on a full queue, and a plain launch is always open to the loser.
struct TryLock {
  bool held;

  bool take() { return !__atomic_test_and_set(&held, __ATOMIC_ACQUIRE); }
  void give() { __atomic_clear(&held, __ATOMIC_RELEASE); }
};

// Overwrites `kept`, and returns whether that changed it. With a constant size it makes no call.
__attribute__((always_inline)) inline bool replace(char* kept, const void* fresh, size_t size) {
  bool differs = memcmp(kept, fresh, size);
  memcpy(kept, fresh, size);
  return differs;
}

// An exec orders its launches after each other, so it serves one stream until its work is known to be done.
struct GraphSlot {
  TryLock lock;  // held across update and launch, or another thread's arguments could run
  bool draining;
  bool remembers;              // the exec holds `node` and `argument_bytes`
  unsigned attribute_changes;  // as of when `node.function` was chosen
  cudaGraphExec_t exec;
  NodeParams node;  // a null function marks a kernel or stream that must launch plainly
  char argument_bytes[256];
  cudaEvent_t drained;
};

class GraphPool {
 public:
  Context context;

  bool launch(const Request& request, unsigned long long stream_id) {
    uint64_t now = peek(clock_) + 1;
    poke(clock_, now);
    // A new geometry costs as much as a plain launch, so a kernel keeps a slot for each of its usual ones.
    uint64_t geometry = hash_geometry(request.node);
    int ways = 0, found = -1;
    for (int index = 0, end = peek(ever_used_); index < end; ++index) {
      if (!serves(index, request.kernel, stream_id)) continue;
      if (peek(keys_[index].geometry) == geometry) return launch_in(index, request, stream_id, geometry, now);
      if (!ways++ || is_better_to_retarget(index, found, now)) found = index;
    }
    // The first call launches plainly; the next one finds the slot.
    bool wants_slot = !ways || (ways < most_ways && peek(claimed_) < slot_count / 2);
    if (wants_slot && now >= peek(next_claim_) && claim_lock_.take()) {
      int claimed = claim(request, stream_id, now);
      claim_lock_.give();
      if (claimed >= 0) poke(keys_[claimed].geometry, geometry);
      if (ways && claimed >= 0) found = claimed;
    }
    return ways && launch_in(found, request, stream_id, geometry, now);
  }

 private:
  static constexpr int slot_count = 64;
  static constexpr int most_ways = 8;
  // A slot is given up only after this many launches without it, so more pairs than slots cannot thrash.
  static constexpr uint64_t stale_after = 1024;

  // Streams go by id, since handles are reused.
  struct Key {
    const void* kernel;
    unsigned long long stream_id;
    uint64_t geometry;  // a hint only: the slot compares the real one
    uint64_t last_used;
  };

  static uint64_t hash_geometry(const NodeParams& node) {
    uint64_t grid = node.grid[0] + (uint64_t{node.grid[1]} << 32) + (uint64_t{node.grid[2]} << 48);
    uint64_t block = node.block[0] + (node.block[1] << 11) + (node.block[2] << 22);
    return grid + (block + (uint64_t{node.shared_bytes} << 32)) * 0x9e3779b97f4a7c15;
  }

  bool serves(int index, const void* kernel, unsigned long long stream_id) const {
    return peek(keys_[index].kernel) == kernel && peek(keys_[index].stream_id) == stream_id;
  }

  bool is_stale(int index, uint64_t now) const { return peek(keys_[index].last_used) + stale_after < now; }

  // A stale slot, or else the last: geometries that never recur then share one, and leave the others alone.
  bool is_better_to_retarget(int later, int earlier, uint64_t now) const {
    return is_stale(later, now) || !is_stale(earlier, now);
  }

  bool launch_in(int index, const Request& request, unsigned long long stream_id, uint64_t geometry,
                 uint64_t now) {
    GraphSlot& slot = slots_[index];
    if (!slot.lock.take()) return false;
    bool launched = serves(index, request.kernel, stream_id);
    if (launched) {
      poke(keys_[index].last_used, now);
      poke(keys_[index].geometry, geometry);
      launched = update_and_launch(slot, request);
    }
    slot.lock.give();
    return launched;
  }

  bool update_and_launch(GraphSlot& slot, const Request& request) {
    if (slot.attribute_changes != peek(attribute_changes)) choose_function(slot, request);
    if (!slot.node.function) return false;
    bool changed = !slot.remembers || !request.argument_sizes;
    constexpr size_t geometry_bytes = offsetof(NodeParams, shared_bytes) + 4 - offsetof(NodeParams, grid);
    changed |= replace(reinterpret_cast<char*>(slot.node.grid), request.node.grid, geometry_bytes);
    size_t used = 0;
    for (size_t i = 0; request.argument_sizes && request.argument_sizes[i]; ++i) {
      size_t size = request.argument_sizes[i];
      char* kept = slot.argument_bytes + used;
      const void* fresh = request.node.arguments[i];
      if ((used += size) > sizeof slot.argument_bytes) {
        changed = true;
        break;
      }
      changed |= size == 8   ? replace(kept, fresh, 8)
                 : size == 4 ? replace(kept, fresh, 4)
                             : replace(kept, fresh, size);
    }
    if (changed) {
      slot.node.arguments = request.node.arguments;
      // A failed update keeps the old arguments: never launch after one.
      bool is_updated = !driver().cuGraphExecKernelNodeSetParams_v2(slot.exec, source_node_, &slot.node);
      slot.remembers = is_updated && request.argument_sizes;
      if (!is_updated) return false;
    }
    return !driver().cuGraphLaunch(slot.exec, request.stream);
  }

  // Returns the slot's index, or -1.
  ICFFI_COLD int claim(const Request& request, unsigned long long stream_id, uint64_t now) {
    RelaxedCapture relaxed;
    cudaError_t pending = cudaPeekAtLastError();
    NodeParams node = request.node;
    unsigned changes = peek(attribute_changes);
    node.function = function_for(request);
    if (!source_node_ && node.function) instantiate(node);
    int index = source_node_ && is_same_context() ? take_idle_slot(now) : -1;
    if (index >= 0) {
      slots_[index].node = node;
      slots_[index].remembers = false;
      slots_[index].attribute_changes = changes;
      poke(keys_[index].last_used, now);
      poke(keys_[index].kernel, request.kernel);
      poke(keys_[index].stream_id, stream_id);
      poke(claimed_, claimed_ + 1);
      if (index >= ever_used_) poke(ever_used_, index + 1);
      slots_[index].lock.give();
    } else if (source_node_) {
      poke(next_claim_, now + slot_count);
    }
    if (!pending) cudaGetLastError();  // What failed here is not the wrapper's failure.
    return index;
  }

  ICFFI_COLD void choose_function(GraphSlot& slot, const Request& request) {
    cudaError_t pending = cudaPeekAtLastError();
    slot.attribute_changes = peek(attribute_changes);
    slot.node.function = function_for(request);
    slot.remembers = false;
    if (!pending) cudaGetLastError();
  }

  // Null where a graph would not be the same as a plain launch.
  ICFFI_COLD cudaFunction_t function_for(const Request& request) {
    Context owner;
    cudaFunction_t function;
    // A stream of a green context would lose its share of the SMs.
    if (driver().cuStreamGetCtx(request.stream, &owner) || owner != context) return nullptr;
    if (request.is_handle ? driver().cuKernelGetFunction(&function, request.kernel)
                          : cudaGetFuncBySymbol(&function, request.kernel)) {
      return nullptr;
    }
    // The cluster size is frozen at instantiation, silently.
    constexpr int cluster_size_must_be_set = 10, required_cluster_width = 11;  // CUfunction_attribute
    int must_be_set, width;
    bool is_plain = driver().cuFuncGetAttribute(&must_be_set, cluster_size_must_be_set, function) ||
                    driver().cuFuncGetAttribute(&width, required_cluster_width, function) || must_be_set ||
                    width;
    return is_plain ? nullptr : function;
  }

  // Instantiating now and then waits for other streams' kernels, so it is all done at the first launch.
  void instantiate(const NodeParams& node) {
    cudaGraph_t graph;  // Never destroyed: updates name its node.
    cudaGraphNode_t source;
    if (cudaGraphCreate(&graph, 0)) return;
    if (driver().cuGraphAddKernelNode_v2(&source, graph, nullptr, 0, &node) ||
        driver().cuCtxGetId(context, &context_id_) ||
        cudaStreamCreateWithFlags(&drain_stream_, cudaStreamNonBlocking)) {
      cudaGraphDestroy(graph);
      return;
    }
    for (; usable_ < slot_count; ++usable_) {
      GraphSlot& slot = slots_[usable_];
      if (cudaEventCreateWithFlags(&slot.drained, cudaEventDisableTiming) ||
          cudaGraphInstantiateWithFlags(&slot.exec, graph, 0)) {
        break;
      }
    }
    source_node_ = source;
  }

  // A reset device keeps its context's handle but loses the execs.
  bool is_same_context() const {
    unsigned long long id;
    return !driver().cuCtxGetId(context, &id) && id == context_id_;
  }

  // Returns a locked slot with no work in flight, and starts freeing stale ones for later calls. Their
  // streams may be gone and cannot be asked, but an upload is ordered after an exec's earlier launches.
  int take_idle_slot(uint64_t now) {
    for (int index = 0; index < usable_; ++index) {
      GraphSlot& slot = slots_[index];
      bool stale = keys_[index].kernel && is_stale(index, now);
      if ((keys_[index].kernel && !stale) || !slot.lock.take()) continue;
      if (stale) {
        slot.draining =
            !cudaGraphUpload(slot.exec, drain_stream_) && !cudaEventRecord(slot.drained, drain_stream_);
        if (slot.draining) {
          poke<const void*>(keys_[index].kernel, nullptr);
          poke(claimed_, claimed_ - 1);
        }
      } else if (!slot.draining || !cudaEventQuery(slot.drained)) {
        slot.draining = false;
        return index;
      }
      slot.lock.give();
    }
    return -1;
  }

  uint64_t clock_;  // counts launches, roughly
  int ever_used_, claimed_;
  cudaGraphNode_t source_node_;
  Key keys_[slot_count];
  GraphSlot slots_[slot_count];
  uint64_t next_claim_;
  TryLock claim_lock_;
  int usable_;
  unsigned long long context_id_;
  cudaStream_t drain_stream_;
};

inline GraphPool graph_pools[16];  // one per context, in the order met

__attribute__((noinline)) inline bool launch_cached(const Request& request) {
  static const bool direct = getenv("ICFFI_LAUNCH") && !strcmp(getenv("ICFFI_LAUNCH"), "direct");
  Context context = current_context();
  if (direct || !context) return false;
  // In this order: asking a capturing stream for its id invalidates the capture. The default stream is never
  // captured.
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  unsigned long long stream_id;
  if ((request.stream && driver().cuStreamIsCapturing(request.stream, &capture)) ||
      capture != cudaStreamCaptureStatusNone || driver().cuStreamGetId(request.stream, &stream_id)) {
    return false;
  }
  for (GraphPool& pool : graph_pools) {
    if (!peek(pool.context)) __sync_bool_compare_and_swap(&pool.context, Context{}, context);
    if (peek(pool.context) == context) return pool.launch(request, stream_id);
  }
  return false;
}

}  // namespace detail ICFFI_LOCAL
}  // namespace icffi
