#pragma once

#include <iterator>
#include <optional>

#include "spool/io/series.h"
#include "spool/optim/stateful.h"

namespace spool::io {

struct Sample {
  Tensor x;  ///< Its last axis may differ in length from sample to sample.
  Tensor y;  ///< Optional.
};

struct Batch {
  Tensor x;
  Tensor y;
  Tensor lengths;  ///< int64 [N]: how much of the last axis of x is not padding. See Dataset.
};

/// Numbered samples that can be put together into batches.
class Dataset {
 public:
  /// Rows of x and of the optional y. Its batches have no lengths.
  Dataset(const Tensor& x, const Tensor& y, Where where = Where::current());

  /// Each batch is as long as its longest series.
  Dataset(const Series& series, Where where = Where::current());

  /// Samples made on demand, and padded with zeros to the longest of their batch. A Loader calls
  /// `get` on a thread of its own, with random numbers that depend only on the batch's place.
  Dataset(std::int64_t size, std::function<Sample(std::int64_t index)> get,
          Where where = Where::current());
  Dataset(const std::vector<Sample>& samples, Where where = Where::current());

  std::int64_t size() const { return size_; }

 private:
  friend class Loader;

  std::int64_t size_ = 0;
  std::function<Batch(const std::vector<std::int64_t>& indices)> make_batch_;
  bool on_demand_ = false;
};

struct LoaderOptions {
  std::int64_t batch_size = 1;
  bool shuffle = false;          ///< Anew in each epoch, from the random state at construction.
  bool drop_last = false;        ///< Leaves out a last batch that is not full.
  std::optional<Device> device;  ///< Where batches go. By default they stay with the data.
  std::int64_t prefetch = 2;     ///< How many batches of on-demand samples are made ahead.
};

/// Deals out batches: `for (const io::Batch& batch : loader)` runs to the end of the present epoch.
/// After a `break`, or a loaded checkpoint, the next loop goes on from there.
class Loader : public Stateful {
 public:
  Loader(Dataset dataset, const LoaderOptions& options, Where where = Where::current());
  ~Loader() override;
  Loader(Loader&&) noexcept;
  Loader& operator=(Loader&&) noexcept;

  /// Batches in an epoch.
  std::int64_t size() const;

  /// Epochs completed.
  std::int64_t epoch() const;

  /// The next batch, or nothing once at the end of each epoch. If it throws, the next call tries
  /// the same batch again.
  std::optional<Batch> next();

  /// Leaves out the next batch of this epoch, such as one that has thrown.
  void skip();

  class Iterator {
   public:
    explicit Iterator(Loader& loader) : loader_(&loader), batch_(loader.next()) {}
    const Batch& operator*() const { return *batch_; }
    void operator++() { batch_ = loader_->next(); }
    bool operator==(std::default_sentinel_t) const { return !batch_; }

   private:
    Loader* loader_;
    std::optional<Batch> batch_;
  };
  Iterator begin() { return Iterator(*this); }
  static std::default_sentinel_t end() { return {}; }

  const char* state_name() const override { return "loader"; }
  NamedTensors state_dict() const override;
  NamedOptions get_options() const override;
  Commit prepare_load(SavedState& saved) override;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace spool::io
