// Attention, a block of queries at a time. A block's scores stay in cache from the product that
// makes them to the one that uses them, and the backward pass makes them again.

#include "spool/kernels/attention.h"

#include <cmath>

#include "cpu/platform.h"
#include "cpu/simd/formulas.h"
#include "cpu/simd/product.h"
#include "cpu/simd/rows.h"
#include "spool/kernels/convert.h"

namespace spool::cpu {
namespace {

enum Input : std::uint8_t { Query, Key, Value, Bias, Gradient };

template <class T>
class Attention {
 public:
  explicit Attention(const Launch& launch)
      : inputs_(launch.inputs),
        outputs_(launch.outputs),
        backward_(launch.kernel == &kernels::attention_grad_kernel),
        causal_(launch.attributes<kernels::Sight>() == kernels::Sight::Causal),
        lanes_(product_loops<T>().lanes),
        heads_(inputs_[Query].shape[1]),
        queries_(inputs_[Query].shape[2]),
        keys_(inputs_[Key].shape[2]),
        depth_(inputs_[Query].shape[3]),
        wide_depth_(round_up(depth_, lanes_)),
        wide_keys_(in_panels(keys_)),
        pitch_(odd_lines(wide_keys_)),
        scale_(static_cast<T>(1 / std::sqrt(static_cast<double>(depth_)))) {
    constexpr Index scores_in_cache = 65536;
    block_ = std::min(std::clamp<Index>(scores_in_cache / pitch_ / 12 * 12, 24, 96), queries_);
    blocks_ = divide_up(queries_, block_);
    all_heads_ = inputs_[Query].shape[0] * heads_;
    // A head's gradients are sums over its blocks, so one part does them all.
    parts_ = parts_for(all_heads_ * queries_ * (wide_keys_ * (2.0 + wide_depth_ / 8.0) + 50),
                       all_heads_ * (backward_ ? 1 : blocks_));

    BufferLayout& buffers = workspace_.each;
    for (int copy = 0; copy < (backward_ ? 5 : 2); ++copy) {
      per_key_[copy] = buffers.add<T>(wide_keys_ * wide_depth_);
    }
    for (int copy = 0; copy < (backward_ ? 2 : 1); ++copy) {
      scores_[copy] = buffers.add<T>(block_ * pitch_);
    }
    per_query_ = buffers.add<T>(block_ * wide_depth_);
    bias_row_ = buffers.add<T>(keys_);
    tables_ = buffers.add<Index>(2 * std::max(block_, keys_));
    runs_ = buffers.add<Run>(std::max(block_, keys_));
  }

  std::size_t workspace_bytes() const { return workspace_.bytes(parts_); }

  void run(const Arguments& arguments) const {
    parallel(parts_, [&](int part) {
      Head head{arguments, workspace_.of_part(arguments, part)};
      if (backward_) {
        const Range heads = share(all_heads_, part, parts_);
        for (head.number = heads.begin; head.number < heads.end; ++head.number) {
          run_with_nan_retry(head, [&] { derive(head); });
        }
        return;
      }
      const Range blocks = share(all_heads_ * blocks_, part, parts_);
      for (Index block = blocks.begin; block < blocks.end;) {
        head.number = block / blocks_;
        const Index end = std::min(blocks.end, (head.number + 1) * blocks_);
        run_with_nan_retry(head,
                           [&] { attend(head, {block % blocks_, end - head.number * blocks_}); });
        block = end;
      }
    });
  }

 private:
  struct Head {
    const Arguments& arguments;
    void* scratch;
    Index number = 0;
    bool skips_hidden = false;
    mutable bool has_nan = false;

    T* buffer(std::size_t offset) const { return buffer_at<T>(scratch, offset); }
  };

  /// The right operand of a product, as Panels lays it out.
  struct Packed {
    T* data;
    Index rows;
  };

  /// Hidden keys get a weight of 0, which makes NaN of an infinity. So if a result is NaN,
  /// `compute` runs again with products that leave out the hidden terms.
  template <class Compute>
  static void run_with_nan_retry(Head& head, Compute compute) {
    head.has_nan = head.skips_hidden = false;
    compute();
    head.skips_hidden = head.has_nan;
    if (head.skips_hidden) compute();
  }

  void check_for_nan(const Head& head, const T* results, Index row_count) const {
    if (!causal_ && !inputs_[Bias].present()) return;
    T sum = 0;
    loops<T>().row_sums(&sum, results, 1, row_count * wide_depth_);
    head.has_nan = head.has_nan || std::isnan(sum);
  }

  /// Returns a predicate of a query and a key.
  auto make_visibility_test(const Head& head) const {
    const Plane<const T> bias = inputs_[Bias].present() ? input(head, Bias) : Plane<const T>{};
    return [this, bias](Index query, Index key) {
      return key < seen_by(query) && (bias.data == nullptr || bias.at(query, key) != -INFINITY);
    };
  }

  // With panels of one width, the first few are a packed matrix too.
  Index in_panels(Index keys) const { return round_up(keys, 2 * lanes_); }

  template <class U>
  Plane<U> matrix(const Head& head, U* data, const Operand& operand) const {
    const Shape& strides = operand.strides;
    return {data + head.number / heads_ * strides[0] + head.number % heads_ * strides[1],
            strides[2], strides[3]};
  }
  Plane<const T> input(const Head& head, Input which) const {
    return matrix(head, head.arguments.template input<T>(which), inputs_[which]);
  }
  Plane<T> output(const Head& head, int which) const {
    return matrix(head, head.arguments.template output<T>(which), outputs_[which]);
  }

  Range queries_of(Index block) const {
    return {block * block_, std::min((block + 1) * block_, queries_)};
  }
  Index seen_by(Index query) const { return causal_ ? std::min(query + 1, keys_) : keys_; }

  /// Packs `scale` times b, and fills it up to `wide` columns with zeros.
  Packed pack(T* packed, Plane<const T> b, Index rows, Index columns, Index wide, T scale) const {
    Panels{wide, lanes_}.for_each([&](Index first, Index width, Index pitch) {
      T* panel = packed + first * rows;
      if (first + width > columns) std::fill_n(panel, rows * pitch, 0);
      copy_plane<T>({panel, pitch, 1}, b.from(0, first), rows, std::min(width, columns - first));
      for (Index at = 0; scale != 1 && at < rows * pitch; ++at) panel[at] *= scale;
    });
    return {packed, rows};
  }
  Packed pack_rows(T* packed, Plane<const T> b, Index rows, T scale) const {
    return pack(packed, b, rows, depth_, wide_depth_, scale);
  }
  Packed pack_transposed(T* packed, Plane<const T> b, T scale) const {
    return pack(packed, b.transposed(), depth_, keys_, wide_keys_, scale);
  }

  /// c [rows, columns] gets the sum over `runs` of a's columns times b's rows.
  void multiply(const Head& head, Plane<T> c, Plane<const T> a, Packed b, Index rows,
                std::span<const Run> runs, Index columns, bool accumulate = false) const {
    Index* a_rows = buffer_at<Index>(head.scratch, tables_);
    Index* c_rows = a_rows + rows;
    for (Index row = 0; row < rows; ++row) {
      a_rows[row] = row * a.row_stride;
      c_rows[row] = row * c.row_stride;
    }
    product_loops<T>().multiply({.rows = rows,
                                 .columns = columns,
                                 .runs = runs,
                                 .a = a.data,
                                 .a_rows = a_rows,
                                 .a_step = a.column_stride,
                                 .b = b.data,
                                 .packed_rows = b.rows,
                                 .c = c.data,
                                 .c_rows = c_rows,
                                 .accumulate = accumulate});
  }

  /// The same for the first `terms` terms and rows of one vector's depth. If the head skips hidden
  /// terms, it takes only those for which `is_visible(row, term)` holds.
  template <class IsVisible>
  void multiply_visible(const Head& head, T* c, Plane<const T> a, Packed b, Index rows, Index terms,
                        bool accumulate, IsVisible is_visible) const {
    const Plane<T> sums{c, wide_depth_, 1};
    if (!head.skips_hidden) {
      const Run run{0, 0, terms};
      return multiply(head, sums, a, b, rows, {&run, 1}, wide_depth_, accumulate);
    }
    for (Index row = 0; row < rows; ++row) {
      RunList runs(buffer_at<Run>(head.scratch, runs_), a.column_stride);
      for (Index term = 0; term < terms; ++term) {
        if (is_visible(row, term)) runs.add(term * a.column_stride, term, 1);
      }
      multiply(head, sums.from(row, 0), a.from(row, 0), b, 1, runs.runs(), wide_depth_, accumulate);
    }
  }

  /// One score for each of the queries and each key that the last of them sees.
  Plane<T> against_keys(const Head& head, int buffer, Input left, Packed right,
                        Range queries) const {
    const Plane<T> scores{head.buffer(scores_[buffer]), pitch_, 1};
    const Run run{0, 0, depth_};
    multiply(head, scores, input(head, left).from(queries.begin, 0), right, queries.size(),
             {&run, 1}, in_panels(seen_by(queries.end - 1)));
    return scores;
  }

  Plane<const T> weights_of(const Head& head, Packed keys, Range queries) const {
    const Plane<T> scores = against_keys(head, 0, Query, keys, queries);
    const Index width = in_panels(seen_by(queries.end - 1));
    for (Index query = queries.begin; query < queries.end; ++query) {
      T* row = &scores.at(query - queries.begin, 0);
      const Index seen = seen_by(query);
      Index length = round_up(seen, lanes_);
      if (inputs_[Bias].present() && !row_loops<T>().add_bias(row, bias_of(head, query), seen)) {
        length = 0;
      } else {
        std::fill(row + seen, row + length, -INFINITY);
        row_loops<T>().softmax({{row, 0, 1}, {row, 0, 1}, 1, length});
      }
      std::fill(row + length, row + width, 0);
    }
    return {scores.data, pitch_, 1};
  }

  const T* bias_of(const Head& head, Index query) const {
    const Plane<const T> bias = input(head, Bias).from(query, 0);
    if (bias.column_stride == 1) return bias.data;
    copy_plane<T>({head.buffer(bias_row_), keys_, 1}, bias, 1, keys_);
    return head.buffer(bias_row_);
  }

  /// The queries' rows of output 0 get `factors` times one vector for each key.
  void mix(const Head& head, Plane<const T> factors, Packed vectors, Range queries) const {
    T* sums = head.buffer(per_query_);
    const auto is_visible = make_visibility_test(head);
    multiply_visible(head, sums, factors, vectors, queries.size(), seen_by(queries.end - 1), false,
                     [&](Index row, Index key) { return is_visible(queries.begin + row, key); });
    check_for_nan(head, sums, queries.size());
    copy_plane<T>(output(head, 0).from(queries.begin, 0), {sums, wide_depth_, 1}, queries.size(),
                  depth_);
  }

  void attend(const Head& head, Range blocks) const {
    const Packed keys = pack_transposed(head.buffer(per_key_[0]), input(head, Key), scale_);
    const Packed values = pack_rows(head.buffer(per_key_[1]), input(head, Value), keys_, 1);
    for (Index block = blocks.begin; block < blocks.end; ++block) {
      const Range queries = queries_of(block);
      mix(head, weights_of(head, keys, queries), values, queries);
    }
  }

  void derive(const Head& head) const {
    const Packed keys = pack_transposed(head.buffer(per_key_[0]), input(head, Key), scale_);
    const Packed values = pack_transposed(head.buffer(per_key_[1]), input(head, Value), 1);
    const Packed key_rows = pack_rows(head.buffer(per_key_[2]), input(head, Key), keys_, scale_);
    const auto sums_for = [&](Input which) { return head.buffer(per_key_[2 + which]); };
    for (const Input which : {Key, Value}) std::fill_n(sums_for(which), keys_ * wide_depth_, 0);
    const auto is_visible = make_visibility_test(head);

    for (Index block = 0; block < blocks_; ++block) {
      const Range queries = queries_of(block);
      const Index seen = seen_by(queries.end - 1);
      const Plane<const T> weights = weights_of(head, keys, queries);
      const Plane<T> slopes = against_keys(head, 1, Gradient, values, queries);
      for (Index row = 0; row < queries.size(); ++row) {
        for (Index key = 0; head.skips_hidden && key < seen; ++key) {
          if (!is_visible(queries.begin + row, key)) slopes.at(row, key) = 0;
        }
        // Later keys are hidden from all of these queries.
        std::fill(&slopes.at(row, seen), &slopes.at(row, in_panels(seen)), 0);
        row_loops<T>().through_softmax(&slopes.at(row, 0), &weights.at(row, 0), in_panels(seen));
      }
      const auto add = [&](Input to, const T* factors, Input from, T scale) {
        const Packed rows =
            pack_rows(head.buffer(per_query_), input(head, from).from(queries.begin, 0),
                      queries.size(), scale);
        multiply_visible(
            head, sums_for(to), {factors, 1, pitch_}, rows, seen, queries.size(), true,
            [&](Index key, Index row) { return is_visible(queries.begin + row, key); });
      };
      mix(head, {slopes.data, pitch_, 1}, key_rows, queries);
      add(Key, slopes.data, Query, scale_);
      add(Value, weights.data, Gradient, 1);
    }
    for (const Input which : {Key, Value}) {
      check_for_nan(head, sums_for(which), keys_);
      copy_plane<T>(output(head, which), {sums_for(which), wide_depth_, 1}, keys_, depth_);
    }
  }

  std::vector<Operand> inputs_, outputs_;
  bool backward_, causal_;
  Index lanes_, heads_, queries_, keys_, depth_;
  Index wide_depth_, wide_keys_, pitch_;
  T scale_;
  Index block_ = 0, blocks_ = 0, all_heads_ = 0;
  int parts_ = 1;
  Workspace workspace_;
  std::size_t per_key_[5] = {}, scores_[2] = {}, per_query_ = 0, bias_row_ = 0, tables_ = 0,
              runs_ = 0;
};

Routine prepare(const Launch& launch) {
  return kernels::with_real_type(launch.outputs[0].dtype,
                                 [&]<class T>(T) { return routine_of(Attention<T>(launch)); });
}

}  // namespace

void install_attention() {
  kernels::attention_kernel.implement(DeviceType::Cpu, prepare);
  kernels::attention_grad_kernel.implement(DeviceType::Cpu, prepare);
}

}  // namespace spool::cpu
