// A stream is a queue, with a thread of its own for as long as the queue has work.
#pragma once

#include <chrono>
#include <list>

#include "driver.h"

namespace standin {

constexpr int kGreatestPriority = -5;

// The end of one queued operation.
struct Completion {
  bool done = false;
  std::chrono::steady_clock::time_point time;
};
using Completions = std::vector<std::shared_ptr<Completion>>;

// Runs without the lock. An error that it throws becomes the context's sticky error.
using Action = std::function<void()>;

struct Operation {
  Work kind;
  Action action;
  Completions after;
  std::shared_ptr<Completion> completion;
};

struct Capture {
  Stream* origin;
  Context* context;
  CUstreamCaptureMode mode;
  uintptr_t thread;
  uintptr_t id = next_id();
  bool blocks_legacy = false;
  bool invalidated = false;
  bool ended = false;
};

struct Stream : std::enable_shared_from_this<Stream> {
  explicit Stream(Context& owner, unsigned flags = 0) : context(&owner), flags(flags) {}

  Context* context;
  unsigned flags;
  int priority = 0;
  uintptr_t id = next_id();
  std::list<Operation> queue;  // the front one is running
  std::shared_ptr<Capture> capture;

  bool is_legacy() const { return context->legacy.get() == this; }
  bool is_blocking() const { return !(flags & CU_STREAM_NON_BLOCKING); }
  bool is_capturing() const { return capture && !capture->ended; }
};

// Also resolves the default streams, and throws the context's sticky error.
std::shared_ptr<Stream> stream_of(CUstream handle);

// What new work on `stream` would have to follow, the legacy stream's implicit waits included.
Completions pending_work(const Stream& stream);
Completions pending_work(const Context& context);
bool all_done(const Completions& completions);
void wait_for(const Completions& completions);
void drain(Context& context);
void synchronize(Stream& stream);

// Returns null if the stream is capturing: captured work never runs.
std::shared_ptr<Completion> enqueue(Stream& stream, Work kind, Action action,
                                    Completions after = {});

// Runs `action`, and turns a bad memory access in it into the error that a GPU would give.
void run_as_device(const Action& action);

// Each of these invalidates the captures that it conflicts with, and then throws.
[[noreturn]] void invalidate(Capture& capture, CUresult error);
void forbid_captures_in(Context& context);
void forbid_implicit_capture(const Stream& stream);
void forbid_unsafe_call();
void forbid_waiting_for(Stream& stream);

void abandon_capture(Stream& stream);

}  // namespace standin
