// Streams, events, and the capture and replay of graphs.
#include <algorithm>
#include <chrono>
#include <memory>
#include <set>
#include <thread>

#include "driver.h"

using namespace std::string_literals;

enum Mode { Global, ThreadLocal, Relaxed };
constexpr u64 PER_THREAD_STREAM = 2;

struct Graph {
  int card;
  std::vector<Work> nodes;  // In the order of capture, which respects every dependency.
  std::map<u64, std::string> users;  // For each owner of memory, a node that uses it.
};

struct Capture {
  u64 origin;
  Mode mode;
  std::thread::id thread = std::this_thread::get_id();
  Graph graph = {current_card};
  std::string fault;  // Why it was invalidated.
  bool is_over = false;
};

// Where a stream or an event stands in a capture.
struct Position {
  std::shared_ptr<Capture> capture;
  std::set<u64> earlier_nodes;
  Capture* active() const { return capture && !capture->is_over ? capture.get() : nullptr; }
};

struct Stream {
  int card;
  bool is_blocking;
  Position position;
};

struct Event {
  int card;
  bool is_timed, is_recorded = false;
  std::chrono::steady_clock::time_point time;
  Position position;
};

static std::map<u64, Stream> streams;
static std::map<u64, Event> events;
static std::map<u64, Graph> graphs;
static std::set<Capture*> captures;
static u64 last_handle = 100;

template <class Value>
static Value& look_up(std::map<u64, Value>& table, u64 handle) {
  auto found = table.find(handle);
  if (found == table.end()) throw Failure{InvalidResourceHandle, "an unknown or destroyed handle"};
  return found->second;
}

static bool is_legacy(u64 stream) { return stream < PER_THREAD_STREAM; }
static bool is_mine(const Capture* capture) { return capture->thread == std::this_thread::get_id(); }

static Stream& stream_of(u64 handle) {
  static thread_local Stream defaults[2][CARDS] = {{{0, true}, {1, true}}, {{0, true}, {1, true}}};
  return handle <= PER_THREAD_STREAM ? defaults[!is_legacy(handle)][current_card] : look_up(streams, handle);
}

[[noreturn]] static void invalidate(Capture* capture, Code code, const std::string& what) {
  if (capture->fault.empty()) capture->fault = what;
  throw Failure{code, what + " is not permitted during stream capture"};
}

void forbid_in_strict_capture(const char* what) {
  for (Capture* capture : captures)
    if (is_mine(capture) ? capture->mode != Relaxed : capture->mode == Global)
      invalidate(capture, StreamCaptureUnsupported, what);
}

// Check that a stream may be used, and give the capture that it is in, if any.
static Capture* enter(u64 handle) {
  // CUDA lets a thread use the legacy stream while it captures a non-blocking one, and
  // leaves that work out of the graph. That is never what was meant.
  if (is_legacy(handle))
    for (Capture* capture : captures)
      if (capture->graph.card == current_card && (is_mine(capture) || stream_of(capture->origin).is_blocking))
        invalidate(capture, StreamCaptureImplicit, "use of the legacy default stream");
  Capture* capture = stream_of(handle).position.active();
  if (capture && !capture->fault.empty())
    throw Failure{StreamCaptureInvalidated, "the capture was invalidated by " + capture->fault};
  return capture;
}

static void enter_uncaptured(u64 stream, const std::string& what) {
  if (Capture* capture = enter(stream)) invalidate(capture, StreamCaptureUnsupported, what);
}

static void check_card(int card, const std::string& what) {
  if (card != current_card) throw Failure{InvalidResourceHandle, what + " belongs to another card"};
}

static void perform(const Work& work, u64 stream, bool is_replayed) {
  Record record = work.record;
  record.stream = is_legacy(stream) ? 0 : stream;
  record.card = current_card;
  record.is_replayed = is_replayed;
  float64_instructions = 0;
  work.run();
  record.float64_instructions = float64_instructions;
  note(record);
}

void submit(u64 stream, Work work) {
  Capture* capture = enter(stream);
  const Record& record = work.record;
  if (record.kind == "kernel"s) check_card(stream_of(stream).card, "the stream");
  if (!capture) return perform(work, stream, false);
  if (record.name == "pageable"s) invalidate(capture, StreamCaptureUnsupported, "a pageable "s + record.kind);
  for (u64 address : work.addresses)
    capture->graph.users.try_emplace(owner_of(address), record.kind + " "s + record.name);
  stream_of(stream).position.earlier_nodes.insert(capture->graph.nodes.size());
  capture->graph.nodes.push_back(std::move(work));
}

void submit_and_wait(u64 stream, Work work) {
  forbid_in_strict_capture("a synchronous call");
  enter_uncaptured(stream, "a synchronous call");
  perform(work, stream, false);
  note("sync", 0, current_card);
}

// Thrust's sorts are done by NumPy, but keep to the rules of a call that waits.
EXPORT int standin_sort(u64 stream, u64 bytes) {
  return call([&] { submit_and_wait(stream, {{"sort", "", bytes}, {}, [] {}}); });
}

RUNTIME(StreamCreateWithFlags)(u64* handle, u32 flags) {
  return call([&] { streams[*handle = ++last_handle] = {current_card, !(flags & 1)}; });
}
RUNTIME(StreamCreate)(u64* handle) { return standin_cudaStreamCreateWithFlags(handle, 0); }
RUNTIME(StreamCreateWithPriority)(u64* handle, u32 flags, int) {
  return standin_cudaStreamCreateWithFlags(handle, flags);
}
RUNTIME(StreamGetFlags)(u64 stream, u32* flags) { return call([&] { *flags = !stream_of(stream).is_blocking; }); }

RUNTIME(StreamDestroy)(u64 stream) {
  return call([&] {
    Capture* capture = look_up(streams, stream).position.active();
    if (capture && capture->origin == stream) capture->is_over = true, captures.erase(capture);
    streams.erase(stream);
  });
}

RUNTIME(StreamQuery)(u64 stream) {
  return call([&] {
    enter_uncaptured(stream, "waiting for a stream");
    forbid_in_strict_capture("waiting for a stream");
  });
}

RUNTIME(StreamSynchronize)(u64 stream) {
  if (int code = standin_cudaStreamQuery(stream)) return code;
  return call([&] { note("sync", 0, stream_of(stream).card); });
}

RUNTIME(DeviceSynchronize)() {
  return call([&] {
    for (Capture* capture : captures)
      if (capture->graph.card == current_card) invalidate(capture, StreamCaptureUnsupported, "waiting for the card");
    note("sync", 0, current_card);
  });
}

RUNTIME(EventCreateWithFlags)(u64* handle, u32 flags) {
  return call([&] { events[*handle = ++last_handle] = {current_card, !(flags & 2)}; });
}
RUNTIME(EventCreate)(u64* handle) { return standin_cudaEventCreateWithFlags(handle, 0); }
RUNTIME(EventDestroy)(u64 event) { return call([&] { events.erase(event); }); }

RUNTIME(EventRecord)(u64 handle, u64 stream) {
  return call([&] {
    Event& event = look_up(events, handle);
    if (event.card != stream_of(stream).card) throw Failure{InvalidResourceHandle, "the event belongs to another card"};
    event.position = enter(stream) ? stream_of(stream).position : Position{};
    event.is_recorded = true;
    event.time = std::chrono::steady_clock::now();
  });
}

static Event& uncaptured_event(u64 handle) {
  Event& event = look_up(events, handle);
  if (event.position.capture) invalidate(event.position.capture.get(), CapturedEvent, "reading a captured event");
  return event;
}

RUNTIME(EventQuery)(u64 event) {
  return call([&] {
    uncaptured_event(event);
    forbid_in_strict_capture("waiting for an event");
  });
}

RUNTIME(EventSynchronize)(u64 event) {
  if (int code = standin_cudaEventQuery(event)) return code;
  return call([&] { note("sync", 0, look_up(events, event).card); });
}

RUNTIME(EventElapsedTime)(float* milliseconds, u64 first, u64 last) {
  return call([&] {
    Event &start = uncaptured_event(first), &end = uncaptured_event(last);
    if (!(start.is_timed && start.is_recorded && end.is_timed && end.is_recorded))
      throw Failure{InvalidResourceHandle, "an event has no time"};
    *milliseconds = std::chrono::duration<float, std::milli>(end.time - start.time).count();
  });
}

RUNTIME(StreamWaitEvent)(u64 stream, u64 handle, u32 is_external) {
  return call([&] {
    Event& event = look_up(events, handle);
    Capture *own = enter(stream), *other = event.position.active();
    if (own && !other && event.is_recorded && !is_external)
      invalidate(own, StreamCaptureIsolation, "depending on work outside the capture");
    if (!other) return;
    if (own && own != other) invalidate(own, StreamCaptureMerge, "merging two captures");
    if (is_legacy(stream)) invalidate(other, StreamCaptureImplicit, "use of the legacy default stream");
    Position& position = stream_of(stream).position;
    if (!own) position = event.position;
    position.earlier_nodes.insert(event.position.earlier_nodes.begin(), event.position.earlier_nodes.end());
  });
}

RUNTIME(StreamBeginCapture)(u64 stream, Mode mode) {
  return call([&] {
    if (is_legacy(stream)) throw Failure{StreamCaptureUnsupported, "the legacy stream cannot be captured"};
    Position& position = stream_of(stream).position;
    if (position.active()) throw Failure{IllegalState, "the stream is being captured already"};
    position = {std::make_shared<Capture>(Capture{stream, mode})};
    position.capture->graph.card = stream_of(stream).card;
    captures.insert(position.active());
  });
}

RUNTIME(StreamIsCapturing)(u64 stream, int* status) {
  return call([&] {
    for (Capture* capture : captures)
      if (is_legacy(stream) && capture->graph.card == current_card && stream_of(capture->origin).is_blocking)
        throw Failure{StreamCaptureImplicit, "use of the legacy default stream during stream capture"};
    Capture* capture = stream_of(stream).position.active();
    *status = !capture ? 0 : capture->fault.empty() ? 1 : 2;
  });
}

RUNTIME(StreamEndCapture)(u64 stream, u64* graph) {
  return call([&] {
    *graph = 0;
    Position& position = stream_of(stream).position;
    Capture* capture = position.active();
    if (!capture) throw Failure{IllegalState, "the stream is not being captured"};
    if (capture->origin != stream) invalidate(capture, StreamCaptureUnmatched, "ending on another stream");
    if (capture->mode != Relaxed && !is_mine(capture))
      invalidate(capture, StreamCaptureWrongThread, "ending in another thread");
    capture->is_over = true;
    captures.erase(capture);
    if (!capture->fault.empty())
      throw Failure{StreamCaptureInvalidated, "the capture was invalidated by " + capture->fault};
    if (position.earlier_nodes.size() != capture->graph.nodes.size())
      throw Failure{StreamCaptureUnjoined, "a forked stream was not joined"};
    graphs[*graph = ++last_handle] = std::move(capture->graph);
  });
}

RUNTIME(GraphInstantiate)(u64* executable, u64 graph) {
  return call([&] {
    graphs[*executable = ++last_handle] = Graph(look_up(graphs, graph));
    note("instantiate", 0, current_card);
  });
}

RUNTIME(GraphDestroy)(u64 graph) { return call([&] { graphs.erase(graph); }); }
RUNTIME(GraphExecDestroy)(u64 graph) { return standin_cudaGraphDestroy(graph); }

RUNTIME(GraphUpload)(u64 graph, u64 stream) {
  return call([&] {
    enter_uncaptured(stream, "uploading a graph");
    check_card(look_up(graphs, graph).card, "the graph");
  });
}

RUNTIME(GraphLaunch)(u64 handle, u64 stream) {
  return call([&] {
    const Graph& graph = look_up(graphs, handle);
    enter_uncaptured(stream, "launching a graph");
    check_card(graph.card, "the graph");
    check_card(stream_of(stream).card, "the stream");
    for (const auto& [owner, user] : graph.users)
      if (!is_live(owner)) throw Failure{IllegalAddress, "a graph is replayed on freed memory, in " + user};
    perform({{"graph"}, {}, [] {}}, stream, false);
    for (const Work& node : graph.nodes) perform(node, stream, true);
  });
}
