#include "spool/profiler.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>
#include <thread>

#include "spool/error.h"
#include "spool/runtime.h"
#include "spool/watch.h"

namespace spool {
namespace {

using Clock = std::chrono::steady_clock;
using Totals = std::map<std::string_view, Profiler::Total>;

double microseconds(Clock::duration duration) {
  return std::chrono::duration<double, std::micro>(duration).count();
}

const char* or_else(const char* text, const char* otherwise) {
  return text != nullptr ? text : otherwise;
}

void count(Totals& totals, std::string_view name, const Profiler::Event& event) {
  Profiler::Total& total = totals[name];
  ++total.kernels;
  (event.origin.backward ? total.backward_us : total.forward_us) += event.duration_us;
}

std::vector<Profiler::Total> slowest_first(const Totals& totals) {
  std::vector<Profiler::Total> lines;
  for (const auto& [name, total] : totals) lines.emplace_back(total).name = name;
  std::stable_sort(lines.begin(), lines.end(), [](const auto& a, const auto& b) {
    return a.forward_us + a.backward_us > b.forward_us + b.backward_us;
  });
  return lines;
}

std::string format_table(const char* heading, const std::vector<Profiler::Total>& lines,
                         double all_us) {
  std::size_t width = std::string_view(heading).size();
  for (const auto& line : lines) width = std::max(width, line.name.size());
  std::string text = fmt::format("{:{}}  {:>8}  {:>12}  {:>12}  {:>6}\n", heading, width, "kernels",
                                 "forward us", "backward us", "share");
  for (const auto& line : lines) {
    text += fmt::format("{:{}}  {:8}  {:12.1f}  {:12.1f}  {:5.1f}%\n", line.name, width,
                        line.kernels, line.forward_us, line.backward_us,
                        all_us > 0 ? 100 * (line.forward_us + line.backward_us) / all_us : 0);
  }
  return text;
}

}  // namespace

struct Profiler::Recording {
  static inline std::mutex mutex;
  static inline Recording* active = nullptr;

  static void observe(const KernelRun& run) {
    const Kernel& kernel = *run.launch.kernel;
    const std::string detail = kernel.detail != nullptr ? kernel.detail(run.launch) : "";
    const char* name =
        intern(detail.empty() ? kernel.name : fmt::format("{}<{}>", kernel.name, detail));
    const std::lock_guard lock(mutex);
    if (active != nullptr) active->add(name, run);
  }

  void add(const char* name, const KernelRun& run) {
    const int thread =
        threads.try_emplace(std::this_thread::get_id(), threads.size()).first->second;
    const Event event{name,
                      run.origin,
                      run.device,
                      thread,
                      microseconds(run.start - start),
                      microseconds(run.end - run.start)};
    if (events.size() < most_events) events.push_back(event);
    count(ops, or_else(run.origin.op, "(no op)"), event);
    count(modules, or_else(run.origin.module, "(no module)"), event);
    kernel_us += event.duration_us;
    ++kernel_count;
  }

  bool is_active() const {
    const std::lock_guard lock(mutex);
    return active == this;
  }

  void end() {
    const std::lock_guard lock(mutex);
    if (active != this) return;
    active = nullptr;
    set_kernel_observer(nullptr);
    elapsed_us = microseconds(Clock::now() - start);
  }

  Clock::time_point start = Clock::now();
  std::vector<Event> events;
  std::map<std::thread::id, int> threads;
  Totals ops;
  Totals modules;
  std::size_t kernel_count = 0;
  double kernel_us = 0;
  double elapsed_us = 0;
};

Profiler::Profiler(std::source_location where) {
  const OpScope scope("Profiler", where);
  synchronize();  // Earlier work is not part of the profile.
  recording_ = std::make_unique<Recording>();
  const std::lock_guard lock(Recording::mutex);
  if (Recording::active != nullptr) {
    throw ValueError("another Profiler is running.", {{"fix", "call stop() on it first"}});
  }
  Recording::active = recording_.get();
  set_kernel_observer(Recording::observe);
}

Profiler::~Profiler() { recording_->end(); }

void Profiler::stop() {
  if (!recording_->is_active()) return;
  synchronize();
  recording_->end();
}

const std::vector<Profiler::Event>& Profiler::events() {
  stop();
  return recording_->events;
}

std::vector<Profiler::Total> Profiler::by_op() {
  stop();
  return slowest_first(recording_->ops);
}

std::vector<Profiler::Total> Profiler::by_module() {
  stop();
  return slowest_first(recording_->modules);
}

std::string Profiler::table() {
  stop();
  const Recording& all = *recording_;
  return fmt::format("{}\n{}\n{} kernels took {:.1f} us of the {:.1f} us that passed.\n",
                     format_table("op", by_op(), all.kernel_us),
                     format_table("module", by_module(), all.kernel_us), all.kernel_count,
                     all.kernel_us, all.elapsed_us);
}

std::string Profiler::chrome_trace() {
  // Written event by event: one JSON tree of them all would take many times their memory.
  std::string text;
  for (const Event& event : events()) {
    const Origin& origin = event.origin;
    const nlohmann::json entry = {{"name", or_else(origin.op, event.kernel)},
                                  {"cat", origin.backward ? "backward" : "forward"},
                                  {"ph", "X"},
                                  {"ts", event.start_us},
                                  {"dur", event.duration_us},
                                  {"pid", 0},
                                  {"tid", event.thread},
                                  {"args",
                                   {{"kernel", event.kernel},
                                    {"device", to_string(event.device)},
                                    {"module", or_else(origin.module, "")},
                                    {"line", to_string(Origin{nullptr, nullptr, origin.where})}}}};
    text += text.empty() ? "\n" : ",\n";
    text += entry.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }
  return fmt::format("{{\"droppedEvents\": {}, \"traceEvents\": [{}\n]}}\n",
                     recording_->kernel_count - events().size(), text);
}

}  // namespace spool
