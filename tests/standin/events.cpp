// Events. Those shared between processes are left unsupported.
#include "streams.h"

#undef cuEventElapsedTime

namespace standin {
namespace {

struct Event {
  Context* context;
  unsigned flags;
  Completions recorded = {};  // the latest record, if there is one
  std::shared_ptr<Capture> capture = nullptr;
};

auto& events = *new Handles<CUevent, Event>;

// Returns a copy, since another thread may record or destroy the event during a wait.
Event observe(CUevent handle) {
  Event event = *events.at(handle);
  require_healthy(*event.context);
  if (event.capture) invalidate(*event.capture, CUDA_ERROR_CAPTURED_EVENT);
  forbid_unsafe_call();
  return event;
}

std::chrono::steady_clock::time_point time_of(CUevent handle) {
  Event event = observe(handle);
  bool timed = !(event.flags & CU_EVENT_DISABLE_TIMING) && !event.recorded.empty();
  require(timed, CUDA_ERROR_INVALID_HANDLE);
  require(all_done(event.recorded), CUDA_ERROR_NOT_READY);
  return event.recorded.front()->time;
}

void join_capture(Stream& stream, const std::shared_ptr<Capture>& capture) {
  require(!capture->ended, CUDA_ERROR_CAPTURED_EVENT);
  if (stream.is_legacy()) invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (stream.is_capturing() && stream.capture != capture)
    invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  stream.capture = capture;
  capture->blocks_legacy |= stream.is_blocking();
}

}  // namespace

void drop_events(Context& context) { events.drop_all_of(context); }
size_t live_events() { return events.live.size(); }

API CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return call([&] {
    Context& context = current_context();
    require(flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS));
    require(!(flags & CU_EVENT_INTERPROCESS) || (flags & CU_EVENT_DISABLE_TIMING));
    events.add(handle, std::make_shared<Event>(Event{&context, flags}));
  });
}

API CUresult cuEventDestroy(CUevent handle) {
  return call([&] {
    auto event = events.at(handle);
    events.live.erase(handle);
    require_healthy(*event->context);
  });
}

API CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
  return call([&] {
    auto event = events.at(handle);
    auto stream = stream_of(stream_handle);
    require(event->context == stream->context, CUDA_ERROR_INVALID_HANDLE);
    auto completion = enqueue(*stream, kOther, nullptr);
    event->recorded = completion ? Completions{completion} : Completions{};
    event->capture = completion ? nullptr : stream->capture;
  });
}

API CUresult cuCtxRecordEvent(CUcontext context_handle, CUevent handle) {
  if (settings.version < 12050) return CUDA_ERROR_NOT_SUPPORTED;
  return call([&] {
    Context& context = context_of(context_handle);
    auto event = events.at(handle);
    require(event->context == &context, CUDA_ERROR_INVALID_HANDLE);
    require_healthy(context);
    forbid_captures_in(context);
    event->recorded = pending_work(context);
    event->capture = nullptr;
  });
}

API CUresult cuEventRecordWithFlags(CUevent handle, CUstream stream, unsigned flags) {
  return flags ? CUDA_ERROR_NOT_SUPPORTED : cuEventRecord(handle, stream);
}

API CUresult cuEventQuery(CUevent handle) {
  return call([&] { require(all_done(observe(handle).recorded), CUDA_ERROR_NOT_READY); });
}

API CUresult cuEventSynchronize(CUevent handle) {
  return call([&] {
    Event event = observe(handle);
    wait_for(event.recorded);
    require_healthy(*event.context);
  });
}

API CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return call([&] {
    std::chrono::duration<float, std::milli> elapsed = time_of(end) - time_of(start);
    store(milliseconds, elapsed.count());
  });
}

API CUresult cuEventElapsedTime_v2(float* milliseconds, CUevent start, CUevent end) {
  return cuEventElapsedTime(milliseconds, start, end);
}

API CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent handle, unsigned flags) {
  return call([&] {
    auto stream = stream_of(stream_handle);
    auto event = events.at(handle);
    require(flags <= CU_EVENT_WAIT_EXTERNAL);
    if (event->capture) return join_capture(*stream, event->capture);
    if (stream->is_capturing() && !event->recorded.empty() && !flags)
      invalidate(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    enqueue(*stream, kOther, nullptr, event->recorded);
  });
}

}  // namespace standin
