#include <fmt/core.h>

#include <algorithm>

#include "spool/io/loader.h"
#include "spool/ops/create.h"
#include "spool/ops/index.h"

namespace spool::io {
namespace {

using Indices = std::vector<std::int64_t>;

Tensor rows_of(const Tensor& source, const Indices& indices) {
  if (!source.defined()) return {};
  return index_select(source, 0, tensor(indices, {.device = source.device()}));
}

std::int64_t count_rows(const Tensor& x, const Tensor& other, const char* other_name) {
  const bool same_rows =
      x.dim() > 0 && (!other.defined() || (other.dim() > 0 && other.size(0) == x.size(0)));
  if (same_rows) return x.size(0);
  throw ShapeError(fmt::format("x and {} need a row for each sample, but are {} and {}.",
                               other_name, to_string(x.shape()),
                               other.defined() ? to_string(other.shape()) : "absent"));
}

/// Stacks tensors that differ at most in their last axis, which is padded to the longest.
Tensor stack_padded(std::vector<Tensor> tensors, const Indices& indices, const char* name,
                    bool may_pad) {
  const auto fixed_part = [&](const Tensor& item) {
    Shape shape = item.shape();
    if (may_pad && !shape.empty()) shape[shape.rank() - 1] = 0;
    return shape;
  };
  std::int64_t longest = 0;
  for (std::size_t at = 0; at < tensors.size(); ++at) {
    if (!tensors[at].defined()) {
      throw ValueError(fmt::format("sample {} has no {}.", indices[at], name));
    }
    if (fixed_part(tensors[at]) != fixed_part(tensors[0])) {
      throw ShapeError(fmt::format("{} is {} in sample {}, but {} in sample {}.", name,
                                   to_string(tensors[0].shape()), indices[0],
                                   to_string(tensors[at].shape()), indices[at]),
                       {{"fix", "let samples differ only in the last axis of x"}});
    }
    if (tensors[at].dim() > 0) longest = std::max(longest, tensors[at].size(-1));
  }
  for (Tensor& item : tensors) {
    if (item.dim() > 0 && item.size(-1) < longest) item = pad(item, {0, longest - item.size(-1)});
  }
  return stack(tensors);
}

}  // namespace

Dataset::Dataset(const Tensor& x, const Tensor& y, Where where) {
  const OpScope scope("Dataset", where);
  size_ = count_rows(x, y, "y");
  make_batch_ = [x, y](const Indices& indices) {
    return Batch{rows_of(x, indices), rows_of(y, indices), {}};
  };
}

Dataset::Dataset(const Series& series, Where where) : Dataset(series.x, series.y, where) {
  const OpScope scope("Dataset", where);
  if (!series.lengths.defined()) return;
  count_rows(series.x, series.lengths, "lengths");
  make_batch_ = [series, all = series.lengths.to_vector<std::int64_t>()](const Indices& indices) {
    Indices lengths;
    for (const std::int64_t index : indices) lengths.push_back(all[index]);
    return Batch{rows_of(series.x.slice(-1, 0, std::ranges::max(lengths)), indices),
                 rows_of(series.y, indices), tensor(lengths, {.device = series.x.device()})};
  };
}

Dataset::Dataset(std::int64_t size, std::function<Sample(std::int64_t)> get, Where where)
    : size_(size), on_demand_(true) {
  const OpScope scope("Dataset", where);
  if (!get) throw ValueError("the function that makes samples is empty.");
  make_batch_ = [get = std::move(get), where](const Indices& indices) {
    std::vector<Tensor> xs;
    std::vector<Tensor> ys;
    for (const std::int64_t index : indices) {
      Sample sample;
      try {
        sample = get(index);
      } catch (Error& error) {
        error.add_note({"sample", fmt::format("{}; Loader::skip() leaves out its batch", index)});
        throw;
      }
      xs.push_back(std::move(sample.x));
      ys.push_back(std::move(sample.y));
    }
    const OpScope batching("Dataset", where);
    Batch batch{.x = stack_padded(xs, indices, "x", true)};
    if (std::ranges::any_of(ys, &Tensor::defined)) batch.y = stack_padded(ys, indices, "y", false);
    Indices lengths;
    for (const Tensor& x : xs) lengths.push_back(x.dim() > 0 ? x.size(-1) : 1);
    batch.lengths = tensor(lengths, {.device = batch.x.device()});
    return batch;
  };
}

Dataset::Dataset(const std::vector<Sample>& samples, Where where)
    : Dataset(
          std::ssize(samples), [samples](std::int64_t index) { return samples[index]; }, where) {
  on_demand_ = false;
}

}  // namespace spool::io
