// The steps of a Program that inject failures, and the checks of what each may leave behind.

#include <algorithm>
#include <optional>

#include "program.h"
#include "support/failing_new.h"

namespace spool::test {
namespace {

bool is_lost(const Tensor& tensor) { return tensor.array().storage()->is_lost(); }

Tensor view_storage(const Tensor& tensor) {
  const Array& array = tensor.array();
  const auto count = static_cast<Int>(array.storage()->bytes() / size_of(array.dtype()));
  return Tensor(array.as_strided({count}, {1}, 0));
}

}  // namespace

void Program::run_on_any_thread(const std::function<void()>& function) {
  if (worker_ == nullptr || steps_.coin(0.7)) return function();
  log_ += "(worker) ";
  worker_->run(function);
}

std::vector<Program::Pair> Program::list_pairs() const {
  std::vector<Pair> pairs = variables_;
  for (const Leaf& leaf : leaves_) pairs.push_back(leaf.pair);
  return pairs;
}

int Program::synchronize_all() {
  int error_count = 0;
  const auto count_error = [&] { error_count += throws<ValueError>(synchronize) ? 1 : 0; };
  if (worker_ != nullptr) worker_->run(count_error);
  count_error();
  return error_count;
}

void Program::report_bad_indices() {
  if (bad_index_count_ == 0) return;
  log_ += "report ";
  int report_count = 0;
  for (const Pair& pair : list_pairs()) {
    const auto depends_on_fault = &model::Number::depends_on_fault;
    if (std::ranges::none_of(pair.model.numbers(), depends_on_fault) || steps_.coin()) continue;
    run_on_any_thread([&] {
      try {
        pair.real.to_vector<double>();
        require({"nothing was thrown"}, "a value from a bad index");
      } catch (const ValueError&) {
        ++report_count;
      } catch (const Error& error) {
        require({report_count > 0 ? "" : error.what()}, "the first error");
      }
    });
  }
  report_count += synchronize_all();
  require({report_count >= 1 && report_count <= bad_index_count_ ? "" : "it is out of range"},
          "the number of reports");
  require({synchronize_all() == 0 ? "" : "it threw"}, "the next synchronize()");
  outcomes_.bad_indices += std::exchange(bad_index_count_, 0);

  for (const Pair& pair : list_pairs()) {
    const auto numbers = pair.model.numbers();
    if (is_lost(pair.real)) {
      require({pair.model.family->buffer->may_be_lost ? "" : "it is lost"}, "an unrelated tensor");
    } else if (std::ranges::any_of(numbers, &model::Number::depends_on_fault)) {
      require({"it is readable"}, "a value from a bad index");
    }
  }
  overwrite_lost();
}

void Program::overwrite_lost() {
  for (const Pair& pair : list_pairs()) {
    if (is_lost(pair.real)) {
      ++outcomes_.lost_tensors;
      if (pair.real.numel() > 0) {
        require(throws<Error>([&] { pair.real.to_vector<double>(); }), "a read of a lost tensor");
      }
      view_storage(pair.real).fill_(0.5);
      model::Tape::fill_buffer(pair.model, 0.5);
    }
    pair.model.family->buffer->may_be_lost = false;
  }
}

// Only what is queued here may be lost, and only if an error says so.
void Program::fail_allocation() {
  report_bad_indices();
  const bool is_host = device_.is_cpu() && steps_.coin();
  const Int first = steps_.coin() ? steps_.between(0, 30) : steps_.between(0, 400);
  const Int count = steps_.coin() ? 1 : steps_.between(2, 50);
  log_ += is_host ? "fail(new) " : "fail(device) ";
  synchronize_all();
  const std::vector<Pair> earlier_pairs = list_pairs();
  std::vector<int> earlier_versions;
  earlier_versions.reserve(earlier_pairs.size());
  for (const Pair& pair : earlier_pairs)
    earlier_versions.push_back(pair.model.family->buffer->version);
  const std::size_t first_op = tape_.get_op_count();
  for (Int remaining = steps_.between(1, 8); remaining > 0; --remaining) {
    if (tape_.largest_value() <= get_value_limit()) apply_op(steps_.between(0, 86));
  }

  bool has_failed = false;
  try {
    std::optional<FailingNew> failing_new;
    if (is_host) {
      failing_new.emplace(first, count);
    } else {
      set_memory_limit(device_, 0);  // It releases the cached blocks.
      set_memory_limit(device_, memory_stats(device_).reserved + 256 * (first % 8));
    }
    synchronize();
  } catch (const OutOfMemoryError&) {
    has_failed = true;
  } catch (const std::bad_alloc&) {  // There was no memory for the error either.
    has_failed = true;
  }
  set_memory_limit(device_, 0);
  synchronize();
  outcomes_.failed_allocations += has_failed || (is_host && FailingNew::has_thrown()) ? 1 : 0;
  require({has_failed && is_host && count == 1 ? "it threw" : ""}, "a flush that lacked one block");

  for (std::size_t index = 0; index < earlier_pairs.size(); ++index) {
    const Pair& pair = earlier_pairs[index];
    const bool is_unwritten = pair.model.family->buffer->version == earlier_versions[index];
    require({is_unwritten && is_lost(pair.real) ? "it is lost" : ""}, "an earlier tensor");
  }
  if (!has_failed) return;
  tape_.mark_failed_from(first_op);
  overwrite_lost();
}

// It leaves every gradient as it was.
bool Program::backward_with_throwing_hook(const std::function<void()>& run_backward) {
  struct HookError {};
  const Leaf& leaf = leaves_[steps_.between(0, std::ssize(leaves_) - 1)];
  HookHandle hook =
      leaf.pair.real.register_hook([](const Tensor&) -> Tensor { throw HookError(); });
  bool has_thrown = false;
  try {
    run_backward();
  } catch (const HookError&) {
    has_thrown = true;
    ++outcomes_.thrown_hooks;
  } catch (...) {
    hook.remove();
    throw;
  }
  hook.remove();
  return has_thrown;
}

}  // namespace spool::test
