// Ordering and running the work of streams.
#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <cstdio>
#include <thread>

#include "streams.h"

namespace standin {
namespace {

void log_work(const char* what, Work kind) {
  static const char* const names[] = {"upload", "kernel", "copy", "download"};
  if (settings.log >= 0 && kind != kOther) dprintf(settings.log, "%s %s\n", what, names[kind]);
}

void perform(const Operation& operation, Context& context) {
  if (context.fault) return;
  try {
    Unlocked unlocked;
    using Milliseconds = std::chrono::duration<double, std::milli>;
    std::this_thread::sleep_for(Milliseconds(settings.delay_ms[operation.kind]));
    if (operation.action) operation.action();
    log_work("ran", operation.kind);
  } catch (CUresult error) {
    context.fault = error;
  }
}

// The program's signals belong to its own threads.
void block_signals() {
  sigset_t signals;
  sigfillset(&signals);
  for (int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&signals, fault);
  pthread_sigmask(SIG_SETMASK, &signals, nullptr);
}

void run_queue(std::shared_ptr<Stream> stream) {
  block_signals();
  Locked locked;
  while (!stream->queue.empty()) {
    Operation& operation = stream->queue.front();
    wait_for(operation.after);
    perform(operation, *stream->context);
    *operation.completion = {true, std::chrono::steady_clock::now()};
    stream->queue.pop_front();
    announce_change();
  }
  stream->context->busy.erase(stream);
}

void start(Stream& stream) try {
  std::thread(run_queue, stream.shared_from_this()).detach();
  stream.context->busy.insert(stream.shared_from_this());
} catch (const std::system_error&) {
  refuse(CUDA_ERROR_OPERATING_SYSTEM, "cannot start a thread for a stream");
}

}  // namespace

Completions pending_work(const Stream& stream) {
  Completions pending;
  for (const auto& other : stream.context->busy) {
    bool implicit = (stream.is_legacy() && other->is_blocking()) ||
                    (other->is_legacy() && stream.is_blocking());
    if (implicit || other.get() == &stream) pending.push_back(other->queue.back().completion);
  }
  return pending;
}

bool all_done(const Completions& completions) {
  return std::all_of(completions.begin(), completions.end(), [](auto& one) { return one->done; });
}

void wait_for(const Completions& completions) {
  while (!all_done(completions)) wait_for_change();
}

Completions pending_work(const Context& context) {
  Completions pending;
  for (const auto& stream : context.busy) pending.push_back(stream->queue.back().completion);
  return pending;
}

void drain(Context& context) { wait_for(pending_work(context)); }

void synchronize(Stream& stream) {
  forbid_waiting_for(stream);
  wait_for(pending_work(stream));
  require_healthy(*stream.context);
}

std::shared_ptr<Completion> enqueue(Stream& stream, Work kind, Action action, Completions after) {
  forbid_implicit_capture(stream);
  if (stream.is_capturing()) {
    require(!stream.capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    return nullptr;
  }
  log_work("queued", kind);
  for (auto& earlier : pending_work(stream)) after.push_back(earlier);
  if (stream.queue.empty()) start(stream);
  stream.queue.push_back({kind, std::move(action), after, std::make_shared<Completion>()});
  return stream.queue.back().completion;
}

}  // namespace standin
