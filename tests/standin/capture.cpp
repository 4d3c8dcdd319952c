// Stream capture, as far as which calls break it. The graphs are empty and cannot be launched.
#include <utility>

#include "streams.h"

namespace standin {
namespace {

struct Graph {};

auto& captures = *new std::set<std::shared_ptr<Capture>>;
auto& graphs = *new Handles<CUgraph, Graph>;

template <class Conflicts>
void forbid(CUresult error, Conflicts conflicts) {
  bool found = false;
  for (auto& capture : captures)
    if (conflicts(*capture)) found = capture->invalidated = true;
  require(!found, error);
}

bool blocks_legacy_stream(const Capture& capture, const Stream& stream) {
  return stream.is_legacy() && capture.context == stream.context && capture.blocks_legacy;
}

CUstreamCaptureStatus status_of(const Stream& stream) {
  for (auto& capture : captures)
    require(!blocks_legacy_stream(*capture, stream), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (!stream.is_capturing()) return CU_STREAM_CAPTURE_STATUS_NONE;
  return stream.capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                     : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

}  // namespace

void invalidate(Capture& capture, CUresult error) {
  capture.invalidated = true;
  throw error;
}

void forbid_captures_in(Context& context) {
  forbid(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
         [&](Capture& capture) { return capture.context == &context; });
}

void forbid_implicit_capture(const Stream& stream) {
  forbid(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
         [&](Capture& capture) { return blocks_legacy_stream(capture, stream); });
}

// The rule that cuda.h gives under cuThreadExchangeStreamCaptureMode.
void forbid_unsafe_call() {
  const Thread& thread = this_thread();
  if (thread.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  forbid(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&](Capture& capture) {
    if (capture.thread == thread.id) return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           thread.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  });
}

void forbid_waiting_for(Stream& stream) {
  if (stream.is_capturing()) invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  forbid_implicit_capture(stream);
  forbid_unsafe_call();
}

void abandon_capture(Stream& stream) {
  if (!stream.is_capturing() || stream.capture->origin != &stream) return;
  stream.capture->ended = true;
  captures.erase(stream.capture);
}

API CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return call([&] {
    auto stream = stream_of(handle);
    require(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    require(!stream->is_legacy(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    require(!stream->is_capturing(), CUDA_ERROR_ILLEGAL_STATE);
    stream->capture =
        std::make_shared<Capture>(Capture{stream.get(), stream->context, mode, this_thread().id});
    stream->capture->blocks_legacy = stream->is_blocking();
    captures.insert(stream->capture);
  });
}

API CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return call([&] {
    auto stream = stream_of(handle);
    require(stream->is_capturing(), CUDA_ERROR_ILLEGAL_STATE);
    const Capture& capture = *stream->capture;
    require(capture.origin == stream.get(), CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    require(capture.thread == this_thread().id || capture.mode == CU_STREAM_CAPTURE_MODE_RELAXED,
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    abandon_capture(*stream);
    if (graph) *graph = nullptr;
    require(!capture.invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    if (graph) graphs.add(graph, std::make_shared<Graph>());
  });
}

API CUresult cuGraphDestroy(CUgraph graph) {
  return call([&] { require(graphs.live.erase(graph)); });
}

API CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return call([&] { store(status, status_of(*stream_of(handle))); });
}

API CUresult cuStreamGetCaptureInfo_v3(CUstream handle, CUstreamCaptureStatus* status,
                                       cuuint64_t* id, CUgraph* graph, const CUgraphNode** nodes,
                                       const CUgraphEdgeData** edges, size_t* node_count) {
  return call([&] {
    auto stream = stream_of(handle);
    store(status, status_of(*stream));
    if (id) *id = stream->is_capturing() ? stream->capture->id : 0;
    if (graph) *graph = nullptr;
    if (nodes) *nodes = nullptr;
    if (edges) *edges = nullptr;
    if (node_count) *node_count = 0;
  });
}

API CUresult cuStreamGetCaptureInfo_v2(CUstream handle, CUstreamCaptureStatus* status,
                                       cuuint64_t* id, CUgraph* graph, const CUgraphNode** nodes,
                                       size_t* node_count) {
  return cuStreamGetCaptureInfo_v3(handle, status, id, graph, nodes, nullptr, node_count);
}

API CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return call([&] {
    require(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    std::swap(*mode, this_thread().capture_mode);
  });
}

}  // namespace standin
