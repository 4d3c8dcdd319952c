// What every part of the stand-in shares: one lock, errors, settings, contexts and threads.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#define API extern "C" __attribute__((visibility("default")))

namespace standin {

constexpr int kDeviceCount = 2;
constexpr int kComputeMajor = 8;
constexpr int kComputeMinor = 0;

enum Work { kUpload, kKernel, kCopy, kDownload, kOther, kWorkKinds };

struct Settings {
  std::vector<int> visible;  // the physical device behind each ordinal
  double delay_ms[kWorkKinds];
  bool ipc_export, ipc_open, peer;
  long exclusive_of;
  size_t memory_bytes;
  long failing_launch;
  int ignored_barrier;
  int version;
  bool mig, crash_on_stale_stream;
  std::string full_while;  // a path
  int log;                 // a descriptor, or -1
};

struct Stream;

struct Context {
  CUdevice device = 0;
  unsigned flags = 0;
  bool primary = false;
  int users = 0;  // none once destroyed
  CUresult fault = CUDA_SUCCESS;
  std::set<Context*> peers;
  std::map<CUlimit, size_t> limits;
  std::shared_ptr<Stream> legacy;
  std::set<std::shared_ptr<Stream>> busy;
};

struct Thread {
  std::vector<Context*> contexts;
  std::map<Context*, std::shared_ptr<Stream>> default_streams;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  uintptr_t id = 0;
  bool null_means_per_thread = false;
  bool in_host_function = false;
};

// Globals are made with `new` and never destroyed: streams may still run while the process exits.
inline Settings& settings = *new Settings;
Thread& this_thread();

inline void require(bool condition, CUresult error = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw error;
}

template <class T, class Value>
void store(T* destination, Value value) {
  require(destination);
  *destination = static_cast<T>(value);
}

// Says why on stderr, for refusals that a real driver would not make or whose code is vague.
[[noreturn]] void refuse(CUresult error, const char* reason);

// One lock guards all state. It is dropped only to wait and to do a stream's work.
struct Locked {
  Locked();
  ~Locked();
};
struct Unlocked {
  Unlocked();
  ~Unlocked();
};
void wait_for_change();
void announce_change();

void require_usable_driver();

// The frame of every entry point: runs `body` under the lock and returns what it throws.
template <class Body>
CUresult call(Body body) {
  try {
    require_usable_driver();
    Locked locked;
    body();
    return CUDA_SUCCESS;
  } catch (CUresult error) {
    return error;
  } catch (const std::bad_alloc&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
}

// Never repeats, so a stale handle cannot name a newer object.
uintptr_t next_id();

template <class Handle, class Object>
struct Handles {
  std::map<Handle, std::shared_ptr<Object>> live;

  void add(Handle* handle, std::shared_ptr<Object> object) {
    store(handle, reinterpret_cast<Handle>(next_id()));
    live[*handle] = std::move(object);
  }
  std::shared_ptr<Object> at(Handle handle) const {
    auto found = live.find(handle);
    require(found != live.end(), CUDA_ERROR_INVALID_HANDLE);
    return found->second;
  }
  void drop_all_of(const Context& context) {
    std::erase_if(live, [&](auto& entry) { return entry.second->context == &context; });
  }
};

void require_free_memory();
int physical_device(CUdevice device);
Context& context_of(CUcontext handle);
Context& current_context();
inline CUcontext handle_of(Context* context) { return reinterpret_cast<CUcontext>(context); }
inline void require_healthy(const Context& context) { require(!context.fault, context.fault); }

void drop_streams(Context& context);
void drop_events(Context& context);
void drop_modules(Context& context);
void drop_device_memory(Context& context);
void drop_host_memory(Context& context);

size_t live_streams();
size_t live_events();
size_t live_blocks(bool imported);
size_t live_registrations();

}  // namespace standin
