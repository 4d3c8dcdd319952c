// The threads that drive a GPU's video engines, one each, and their face in gpuload._native.
//
// They never take the GIL. One mutex guards the queues, and is never held across a
// call to the driver. A thread may hang in the driver, so none is ever joined, and their state is
// never freed.
#include "engines.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "session.h"

namespace nb = nanobind;

namespace gpuload::nvdec {
namespace {

using Clock = std::chrono::steady_clock;
using Ticket = std::pair<long long, long long>;  // the least goes first
using Answer = std::tuple<Ticket, int, std::string, double>;

double seconds_since(Clock::time_point then) {
  return std::chrono::duration<double>(Clock::now() - then).count();
}

class Engines {
 public:
  Engines(int count, uintptr_t context, uintptr_t unpack, int wake) : wake_(wake) {
    for (int i = 0; i < count; ++i)
      std::thread([=] { serve(Session(Handle(context), Handle(unpack))); }).detach();
  }

  void submit(Ticket ticket, Clip clip) {
    const std::lock_guard hold(mutex_);
    waiting_.emplace(ticket, std::move(clip));
    changed_.notify_one();
  }

  std::vector<Answer> collect() {
    const std::lock_guard hold(mutex_);
    return std::exchange(answers_, {});
  }

  std::vector<Ticket> running() {
    const std::lock_guard hold(mutex_);
    return running_;
  }

  void cancel() {
    const std::lock_guard hold(mutex_);
    waiting_.clear();
  }

  void drop_decoders() {
    const std::lock_guard hold(mutex_);
    ++drops_;
    changed_.notify_all();
  }

 private:
  [[noreturn]] void serve(Session session) {
    int drops_done = 0;
    for (std::unique_lock hold(mutex_);;) {
      changed_.wait(hold, [&] { return !waiting_.empty() || drops_done != drops_; });
      if (std::exchange(drops_done, drops_) != drops_) {
        hold.unlock();
        session.drop_decoders();
        hold.lock();
        continue;
      }
      const auto job = waiting_.extract(waiting_.begin());
      running_.push_back(job.key());
      hold.unlock();
      const auto began = Clock::now();
      const Setback result = session.decode(job.mapped());
      hold.lock();
      running_.erase(std::find(running_.begin(), running_.end(), job.key()));
      answers_.emplace_back(job.key(), result.outcome, result.cause, seconds_since(began));
      eventfd_write(wake_, 1);
    }
  }

  const int wake_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Ticket, Clip> waiting_;
  std::vector<Ticket> running_;
  std::vector<Answer> answers_;
  int drops_ = 0;
};

template <class Record>
std::vector<Record> records(const nb::bytes& table) {
  const Record* first = static_cast<const Record*>(table.data());
  return {first, first + table.size() / sizeof(Record)};
}

void submit(Engines& engines, Ticket ticket, int codec, std::pair<int, int> size,
            std::array<bool, 3> turn, const nb::bytes& data, const nb::bytes& packets,
            const nb::bytes& pictures, Address plan) {
  Clip clip = {codec, size.first, size.second, turn[0], turn[1], turn[2]};
  clip.data.assign(data.c_str(), data.size());
  clip.packets = records<Packet>(packets);
  clip.pictures = records<Picture>(pictures);
  clip.plan = plan;
  engines.submit(ticket, std::move(clip));
}

std::tuple<int, int, int> limits(int codec) {
  const Limits found = limits_for(codec);
  // Older drivers do not count the engines.
  return {found.supported ? std::max<int>(found.engines, 1) : 0, found.max_width, found.max_height};
}

}  // namespace

void bind(nb::module_& module) {
  module.def("nvdec_limits", limits);
  module.def(
      "start_engines",
      [](int count, uintptr_t context, uintptr_t unpack, int wake) {
        return new Engines(count, context, unpack, wake);
      },
      nb::rv_policy::reference);
  nb::class_<Engines>(module, "Engines")
      .def("submit", submit)
      .def("collect", &Engines::collect)
      .def("running", &Engines::running)
      .def("drop_decoders", &Engines::drop_decoders)
      .def("cancel", &Engines::cancel);
}

}  // namespace gpuload::nvdec
