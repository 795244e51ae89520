#include <algorithm>
#include <unordered_map>

#include "checks.h"
#include "recomputation.h"
#include "snapshot.h"
#include "spool/context_scope.h"
#include "spool/kernels/random.h"
#include "spool/watch.h"
#include "tape_errors.h"

namespace spool {
namespace autograd {
namespace {

[[noreturn]] void throw_diverged() {
  throw AutogradError("a checkpointed block did other ops when backward ran it again.",
                      {{"fix",
                        "until backward has run, keep the modes and variables that the block "
                        "depends on as they were"}});
}

void mix(std::size_t& hash, std::span<const std::byte> bytes) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  hash = hash * 31 + std::hash<std::string_view>()(text);
}

[[noreturn]] void throw_outside_write() {
  throw InPlaceError(
      fmt::format("{} cannot write to a tensor from outside its checkpointed block.", op_name()),
      {{"cause", "the block runs a second time, and must then find its inputs as they were"},
       {"fix", "use the out-of-place op, or clone() the tensor inside the block"}});
}

}  // namespace

// Watches one run of a block. Its own storages are those made since it began.
class Recomputation::Run final : LaunchFilter {
 public:
  static constinit thread_local Run* innermost;

  Run(Recomputation& of, bool again)
      : of_(of),
        again_(again),
        outer_(std::exchange(innermost, this)),
        outer_filter_(exchange_launch_filter(this)) {}
  ~Run() {
    innermost = outer_;
    exchange_launch_filter(outer_filter_);
  }
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  bool is_outside(const Array& array) const {
    return array.defined() && array.storage()->id() < first_id_;
  }

  void on_recorded(Node& node) {
    for (Saved& saved : node.saved) {
      if (!saved.array.defined()) continue;
      if (repeat_host_data(saved.array)) saved.version = saved.array.storage()->version();
      if (again_) {
        collected.push_back({saved.array, saved.version, saved.name, {}, saved.output});
        continue;
      }
      const bool drops = !is_outside(saved.array);
      of_.entries_.push_back({saved.array.shape(), saved.array.dtype(), drops, {}});
      if (!drops) continue;
      saved.array = {};
      saved.snapshot = nullptr;
      saved.recomputed = static_cast<int>(of_.entries_.size()) - 1;
      node.attach().recomputation = of_.shared_from_this();
    }
  }

  std::size_t fingerprint = 0;   // Of the launches, with their operands, attributes and numbers.
  std::vector<Saved> collected;  // What the second run saved.

 private:
  bool admit(Request& request) override {
    if (!again_ && outer_filter_ != nullptr && !outer_filter_->admit(request)) return false;
    const auto outputs = request.outputs;
    const auto outside = [this](const Array* array) { return is_outside(*array); };
    const auto own = [this](const Array* array) { return array->defined() && !is_outside(*array); };
    if (std::any_of(outputs.begin(), outputs.end(), outside)) {
      if (std::any_of(outputs.begin(), outputs.end(), own)) throw_outside_write();
      return !again_;  // A side effect, which must happen once.
    }
    if (kernels::is_random(*request.kernel)) repeat_draw(request);
    mix(fingerprint, std::as_bytes(std::span(std::string_view(request.kernel->name))));
    mix(fingerprint, request.attributes);
    for (const Scalar scalar : request.scalars) {
      const auto value = scalar.to<double>();
      mix(fingerprint, std::as_bytes(std::span(&value, 1)));
    }
    for (const Array* input : request.inputs) mix_operand(*input);
    for (const Array* output : outputs) mix_operand(*output);
    for (const Array* output : outputs) {
      if (output->defined()) ++get_local_storage(*output).version;
    }
    for (const Array* input : request.inputs) {
      if (again_ || !is_outside(*input)) continue;
      const Storage& storage = *input->storage();
      of_.reads_.try_emplace(storage.id(), Read{context().origin, {*input, storage.version()}});
      if (storage.is_shared()) {
        const Array read = collapse_broadcasts(*input);
        of_.shared_reads_.push_back({context().origin, read, take_snapshot(read, Device())});
      }
    }
    return true;
  }

  // A storage that the block made.
  struct LocalStorage {
    std::uint64_t index;        // In the order of first use, which is the same in each run.
    std::int64_t version = -1;  // After the writes that this run has seen.
  };

  bool is_local(const Array& array) const {
    return !is_outside(array) || of_.host_data_.contains(*array.storage());
  }

  LocalStorage& get_local_storage(const Array& array) {
    return locals_.try_emplace(array.storage()->id(), LocalStorage{locals_.size()}).first->second;
  }

  // A block that reads another tensor or slice the second time must not pass for the same.
  void mix_operand(const Array& array) {
    if (!array.defined()) return;
    repeat_host_data(array);
    const bool local = is_local(array);
    const std::uint64_t identity[] = {
        local, local ? get_local_storage(array).index : array.storage()->id(),
        static_cast<std::uint64_t>(array.offset())};
    mix(fingerprint, std::as_bytes(std::span(identity)));
    for (const Shape* sizes : {&array.shape(), &array.strides()}) {
      mix(fingerprint, std::as_bytes(std::span(sizes->begin(), sizes->end())));
    }
  }

  // Records or restores a local storage that was written with no launch. Returns whether it was.
  bool repeat_host_data(const Array& array) {
    const Storage& storage = *array.storage();
    if (!is_local(array) || storage.bytes() == 0) return false;
    LocalStorage& local = get_local_storage(array);
    if (storage.version() == local.version && !storage.open_for_writing()) return false;
    if (!again_) {
      of_.host_data_.record(array.storage());
    } else if (!of_.host_data_.restore(next_host_data_++, array.storage())) {
      throw_diverged();
    }
    local.version = storage.version();
    return true;
  }

  // Resetting the generator would not do: other threads may have drawn from it in between.
  void repeat_draw(Request& request) {
    if (!again_) {
      of_.draws_.emplace_back(request.scalars.begin(), request.scalars.end());
    } else if (next_draw_ < of_.draws_.size()) {
      request.scalars = of_.draws_[next_draw_++];
    }
  }

  Recomputation& of_;
  bool again_;
  Run* outer_;
  LaunchFilter* outer_filter_;
  std::uint64_t first_id_ = Storage::next_id();
  std::size_t next_draw_ = 0;
  std::size_t next_host_data_ = 0;
  std::unordered_map<std::uint64_t, LocalStorage> locals_;  // By storage id.
};

constinit thread_local Recomputation::Run* Recomputation::Run::innermost = nullptr;

Recomputation::Recomputation(TensorsToTensors block, const std::vector<Tensor>& inputs)
    : block_(std::move(block)) {
  for (const Tensor& input : inputs) {
    inputs_.push_back(input.defined() ? Start{input.array(), input.requires_grad()} : Start{});
  }
}

std::vector<Tensor> Recomputation::run_first(const std::vector<Tensor>& inputs) {
  const Run run(*this, false);
  const UserCode user_code;
  std::vector<Tensor> outputs = block_(inputs);
  if (!rerun_) fingerprint_ = run.fingerprint;
  return outputs;
}

void Recomputation::check_reads() const {
  for (const auto& [id, read] : reads_) {
    if (read.values.stale()) throw_overwritten(read.reader, read.values);
  }
}

void Recomputation::run_again() {
  check_reads();
  for (const SharedRead& read : shared_reads_) {
    if (matches_snapshot(read.array, read.snapshot)) continue;
    throw InPlaceError(
        "a checkpointed block read shared memory that its owner has since overwritten.",
        {{"read by", fmt::format("{}, {}", to_string(read.reader), describe(read.array))},
         {"fix", "clone() the tensor before the call of checkpoint()"}});
  }
  rerun_ = true;
  Generator spare(random_state_);
  const ContextScope as_before(context_);
  context().generator = &spare;
  std::vector<Tensor> inputs;
  for (const Start& start : inputs_) {
    inputs.emplace_back(start.array);
    if (start.requires_grad) inputs.back().requires_grad_();
  }

  Run run(*this, true);
  {
    const UserCode user_code;
    block_(inputs);
  }
  const std::vector<Saved>& found = run.collected;
  if (found.size() < entries_.size() || fingerprint_.value_or(run.fingerprint) != run.fingerprint) {
    throw_diverged();
  }
  for (std::size_t number = 0; number < entries_.size(); ++number) {
    const Entry& entry = entries_[number];
    const Saved& saved = found[number];
    if (saved.array.shape() != entry.shape || saved.array.dtype() != entry.dtype) {
      throw_diverged();
    }
  }
  for (std::size_t number = 0; number < entries_.size(); ++number) {
    if (entries_[number].dropped) entries_[number].recomputed = found[number];
  }
}

Array Recomputation::fetch(int number, const Origin& saver) {
  const std::lock_guard lock(mutex_);
  const Saved& saved = entries_[number].recomputed;
  if (!saved.array.defined()) run_again();
  if (saved.stale()) throw_overwritten(saver, saved);
  return saved.array;
}

void Recomputation::release(int number) {
  const std::lock_guard lock(mutex_);
  entries_[number].recomputed = {};
}

void Recomputation::on_recorded(Node& node) {
  if (Run::innermost != nullptr) Run::innermost->on_recorded(node);
}

void Recomputation::check_recorded_write(const Tensor& target) {
  if (Run::innermost != nullptr && Run::innermost->is_outside(target.array()))
    throw_outside_write();
}

}  // namespace autograd

std::vector<Tensor> detail::run_checkpointed(TensorsToTensors block,
                                             const std::vector<Tensor>& inputs, Where where) {
  const OpScope scope("checkpoint", where);
  if (!block) throw ValueError("checkpoint got an empty function.");
  if (!context().grad_enabled) {
    const UserCode user_code;
    return block(inputs);
  }
  return std::make_shared<autograd::Recomputation>(std::move(block), inputs)->run_first(inputs);
}

}  // namespace spool
