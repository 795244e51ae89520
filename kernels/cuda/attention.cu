// Attention with an online softmax, as in FlashAttention: scores exist only in registers. The
// backward pass computes them again, once with queries resident and once with keys resident, so
// each gradient has one owner and needs no atomics.

#include "spool/kernels/attention.h"

#include <cmath>

#include "cuda/attention_tiles.cuh"
#include "cuda/fast_divmod.h"
#include "cuda/platform.h"
#include "cuda/walk.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace attention {
namespace {

struct Problem {
  HeadMatrices<const float> query, key, value, bias, output_grad;
  FastDivmod head_count, tile_count;
  int depth;
  float scale;
  bool is_causal;
  std::uint8_t padding[7] = {};  // Graph replay compares parameters as bytes.
};

/// What the keys' gradients need to know about a query.
struct alignas(16) QueryStatistics {
  float max_score, inverse_sum;
  float mean_weight_grad;  // Weighted by the softmax.
};

/// The resident positions of this block.
struct BlockPosition {
  /// Under a causal mask late queries and early keys have the most work, so they start first.
  __device__ BlockPosition(const Problem& problem, bool last_tile_first) {
    matrix = static_cast<int>(blockIdx.x);
    const int tile = problem.tile_count.divmod(matrix);
    sample = matrix;
    head = problem.head_count.divmod(sample);
    first_row =
        (last_tile_first ? problem.tile_count.get_divisor() - 1 - tile : tile) * resident_rows;
    warp_row = first_row + get_warp_index() * warp_rows;
  }

  int matrix, sample, head, first_row, warp_row;
};

__device__ __forceinline__ float exponentiate(float x) { return exp2f(x * 1.44269504F); }

/// Scaled scores plus the bias, or -inf where a key is hidden or a position does not exist.
template <bool keys_resident, int max_depth>
__device__ __forceinline__ Fragment compute_scores(const Problem& problem,
                                                   const BlockPosition& block,
                                                   Tile<max_depth> resident,
                                                   Tile<max_depth> streamed, int first_streamed) {
  Fragment scores = multiply_rows(resident, streamed, problem.depth);
  const int first_query = keys_resident ? first_streamed : block.warp_row;
  const int first_key = keys_resident ? block.warp_row : first_streamed;
  const int end_query = first_query + (keys_resident ? streamed_rows : warp_rows);
  const int end_key = first_key + (keys_resident ? warp_rows : streamed_rows);
#pragma unroll
  for (int i = 0; i < Fragment::size; ++i) scores[i] *= problem.scale;
  const auto get_query = [&](int i) {
    return first_query + (keys_resident ? Fragment::get_column(i) : Fragment::get_row(i));
  };
  const auto get_key = [&](int i) {
    return first_key + (keys_resident ? Fragment::get_row(i) : Fragment::get_column(i));
  };
  const int query_count = problem.query.row_count;
  const int key_count = problem.key.row_count;
  if (problem.bias.data) {
#pragma unroll
    for (int i = 0; i < Fragment::size; ++i) {
      // Clamped, not branched, so that the loads are in flight together.
      const auto row =
          problem.bias.get_row(block.sample, block.head, std::min(get_query(i), query_count - 1));
      const float bias = row[std::min(get_key(i), key_count - 1) * problem.bias.strides[3]];
      scores[i] = bias == -INFINITY ? bias : scores[i] + bias;
    }
  }
  if (end_query > query_count || end_key > key_count ||
      (problem.is_causal && end_key > first_query + 1)) {
#pragma unroll
    for (int i = 0; i < Fragment::size; ++i) {
      const int last_key =
          problem.is_causal ? std::min(get_query(i), key_count - 1) : key_count - 1;
      if (get_query(i) >= query_count || get_key(i) > last_key) scores[i] = -INFINITY;
    }
  }
  return scores;
}

/// The running maximum and sum of each of a lane's two rows.
struct OnlineSoftmax {
  /// Replaces `scores` by unnormalized weights, and sets `corrections` for all earlier sums.
  __device__ __forceinline__ void update(Fragment& scores) {
    float new_maxima[2] = {maxima[0], maxima[1]};
#pragma unroll
    for (int i = 0; i < Fragment::size; ++i) {
      new_maxima[Fragment::get_half(i)] = fmaxf(new_maxima[Fragment::get_half(i)], scores[i]);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float maximum = fmaxf(new_maxima[half], __shfl_xor_sync(whole_warp, new_maxima[half], 1));
      maximum = fmaxf(maximum, __shfl_xor_sync(whole_warp, maximum, 2));
      corrections[half] = exponentiate(maxima[half] - maximum);
      maxima[half] = maximum;
      sums[half] *= corrections[half];
    }
#pragma unroll
    for (int i = 0; i < Fragment::size; ++i) {
      scores[i] = exponentiate(scores[i] - maxima[Fragment::get_half(i)]);
      sums[Fragment::get_half(i)] += scores[i];
    }
  }

  /// 0 for a query that sees no key.
  __device__ __forceinline__ float get_inverse_sum(int half) const {
    const float sum = sum_lanes(sums[half], 4);
    return sum == 0 ? 0 : 1 / sum;
  }

  // Finite, so that a row of -inf gives weights of 0 and not NaN.
  float maxima[2] = {-0x1.fffffep127F, -0x1.fffffep127F};
  float sums[2] = {}, corrections[2] = {};
};

/// Loads each tile of keys and values that the block's queries see, and calls `process(first_key)`
/// in the warps that see it.
template <int max_depth, class Process>
__device__ __forceinline__ void stream_keys(const Problem& problem, const BlockPosition& block,
                                            Tile<max_depth> keys, Tile<max_depth> values,
                                            Process process) {
  const int end = problem.is_causal
                      ? std::min(problem.key.row_count, block.first_row + resident_rows)
                      : problem.key.row_count;
#pragma unroll 1
  for (int first_key = 0; first_key < end; first_key += streamed_rows) {
    keys.load(problem.key, block.sample, block.head, first_key, streamed_rows, problem.depth);
    values.load(problem.value, block.sample, block.head, first_key, streamed_rows, problem.depth);
    wait_for_tiles();
    if (block.warp_row < problem.query.row_count &&
        (!problem.is_causal || first_key < block.warp_row + warp_rows)) {
      process(first_key);
    }
    __syncthreads();
  }
}

template <int max_depth>
__global__ void __launch_bounds__(block_threads, 256 / max_depth)
    attention_forward(SPOOL_CONSTANT(Problem) problem, SPOOL_CONSTANT(HeadMatrices<float>) output) {
  const BlockPosition block(problem, true);
  const Tile<max_depth> queries{shared_memory<float>()};
  const Tile<max_depth> keys = queries.skip_rows(resident_rows);
  const Tile<max_depth> values = keys.skip_rows(streamed_rows);
  const int depth = problem.depth;
  wait_for_predecessors();
  queries.load(problem.query, block.sample, block.head, block.first_row, resident_rows, depth);

  OnlineSoftmax softmax;
  RowSums<max_depth> sums;
  stream_keys(problem, block, keys, values, [&](int first_key) {
    Fragment weights = compute_scores<false>(problem, block, queries, keys, first_key);
    softmax.update(weights);
    sums.scale(softmax.corrections);
    sums.add_product(weights, values, depth);
  });
  sums.scale({softmax.get_inverse_sum(0), softmax.get_inverse_sum(1)});
  sums.store(output, block.sample, block.head, block.warp_row, depth, queries);
}

/// Replaces a score by its weight, and the weight's gradient by the score's.
__device__ __forceinline__ void differentiate_softmax(const QueryStatistics& statistics,
                                                      float& score, float& grad) {
  const bool is_hidden = score == -INFINITY;
  // With keys resident a score rounds differently, and may exceed the maximum.
  score = exponentiate(fminf(score - statistics.max_score, 0.0F)) * statistics.inverse_sum;
  grad = score * (grad - statistics.mean_weight_grad);
  if (is_hidden) score = grad = 0;
}

/// One pass over the keys finds the statistics, which it also stores, and a second the gradient.
template <int max_depth>
__global__ void __launch_bounds__(block_threads, 256 / max_depth)
    attention_query_grad(SPOOL_CONSTANT(Problem) problem,
                         SPOOL_CONSTANT(HeadMatrices<float>) query_grad,
                         Global<QueryStatistics> all_statistics) {
  const BlockPosition block(problem, true);
  const Tile<max_depth> queries{shared_memory<float>()};
  const Tile<max_depth> output_grads = queries.skip_rows(resident_rows);
  const Tile<max_depth> keys = output_grads.skip_rows(resident_rows);
  const Tile<max_depth> values = keys.skip_rows(streamed_rows);
  const int depth = problem.depth;
  wait_for_predecessors();
  queries.load(problem.query, block.sample, block.head, block.first_row, resident_rows, depth);
  output_grads.load(problem.output_grad, block.sample, block.head, block.first_row, resident_rows,
                    depth);

  OnlineSoftmax softmax;
  float grad_sums[2] = {};
  stream_keys(problem, block, keys, values, [&](int first_key) {
    Fragment weights = compute_scores<false>(problem, block, queries, keys, first_key);
    softmax.update(weights);
    const Fragment grads = multiply_rows(output_grads, values, depth);
    grad_sums[0] *= softmax.corrections[0];
    grad_sums[1] *= softmax.corrections[1];
#pragma unroll
    for (int i = 0; i < Fragment::size; ++i) {
      if (weights[i] != 0) grad_sums[Fragment::get_half(i)] += weights[i] * grads[i];
    }
  });
  QueryStatistics statistics[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float inverse_sum = softmax.get_inverse_sum(half);
    statistics[half] = {softmax.maxima[half], inverse_sum,
                        sum_lanes(grad_sums[half], 4) * inverse_sum};
    const int query = block.warp_row + Fragment::get_row(2 * half);
    if (get_lane_index() % 4 == 0 && query < problem.query.row_count) {
      all_statistics[std::int64_t{block.matrix} * problem.query.row_count + query] =
          statistics[half];
    }
  }

  RowSums<max_depth> sums;
  stream_keys(problem, block, keys, values, [&](int first_key) {
    Fragment scores = compute_scores<false>(problem, block, queries, keys, first_key);
    Fragment grads = multiply_rows(output_grads, values, depth);
#pragma unroll
    for (int i = 0; i < Fragment::size; ++i) {
      differentiate_softmax(statistics[Fragment::get_half(i)], scores[i], grads[i]);
    }
    sums.add_product(grads, keys, depth);
  });
  sums.scale({problem.scale, problem.scale});
  sums.store(query_grad, block.sample, block.head, block.warp_row, depth, queries);
}

template <int max_depth>
__global__ void __launch_bounds__(block_threads, max_depth > 64 ? 2 : 3)
    attention_key_value_grad(SPOOL_CONSTANT(Problem) problem,
                             SPOOL_CONSTANT(HeadMatrices<float>) key_grad,
                             SPOOL_CONSTANT(HeadMatrices<float>) value_grad,
                             Global<const QueryStatistics> all_statistics) {
  const BlockPosition block(problem, false);
  const Tile<max_depth> keys{shared_memory<float>()};
  const Tile<max_depth> values = keys.skip_rows(resident_rows);
  const Tile<max_depth> queries = values.skip_rows(resident_rows);
  const Tile<max_depth> output_grads = queries.skip_rows(streamed_rows);
  // A query's statistics are staged in the padding of its row.
  const auto get_statistics = [&](int row) {
    return cast<QueryStatistics>(queries.skip_rows(row).data + max_depth);
  };
  const int depth = problem.depth;
  const int query_count = problem.query.row_count;
  all_statistics += std::int64_t{block.matrix} * query_count;
  wait_for_predecessors();
  keys.load(problem.key, block.sample, block.head, block.first_row, resident_rows, depth);
  values.load(problem.value, block.sample, block.head, block.first_row, resident_rows, depth);

  RowSums<max_depth> key_sums, value_sums;
#pragma unroll 1
  for (int first_query = problem.is_causal ? block.first_row : 0; first_query < query_count;
       first_query += streamed_rows) {
    queries.load(problem.query, block.sample, block.head, first_query, streamed_rows, depth);
    output_grads.load(problem.output_grad, block.sample, block.head, first_query, streamed_rows,
                      depth);
    if (const int row = static_cast<int>(threadIdx.x); row < streamed_rows) {
      const bool exists = first_query + row < query_count;
      copy_async<QueryStatistics>(get_statistics(row),
                                  all_statistics + (exists ? first_query + row : 0), exists);
    }
    wait_for_tiles();
    if (block.warp_row < problem.key.row_count &&
        (!problem.is_causal || block.warp_row < first_query + streamed_rows)) {
      Fragment weights = compute_scores<true>(problem, block, keys, queries, first_query);
      Fragment grads = multiply_rows(values, output_grads, depth);
#pragma unroll
      for (int i = 0; i < Fragment::size; ++i) {
        const QueryStatistics statistics = get_statistics(Fragment::get_column(i))[0];
        differentiate_softmax(statistics, weights[i], grads[i]);
      }
      value_sums.add_product(weights, output_grads, depth);
      key_sums.add_product(grads, queries, depth);
    }
    __syncthreads();
  }
  wait_for_tiles();  // If no query sees these keys, their copies are still in flight.
  key_sums.scale({problem.scale, problem.scale});
  key_sums.store(key_grad, block.sample, block.head, block.warp_row, depth, keys);
  value_sums.store(value_grad, block.sample, block.head, block.warp_row, depth, values);
}

template <class T>
HeadMatrices<T> describe_operand(const Operand& operand, Global<T> data, const void* address) {
  if (!operand.present()) return {};
  const Shape& strides = operand.strides;
  return {data,
          {strides[0], strides[1], strides[2], strides[3]},
          static_cast<int>(operand.shape[2]),
          strides[3] == 1 && (operand.shape[3] | strides[0] | strides[1] | strides[2]) % 4 == 0 &&
              is_aligned(address)};
}

template <int max_depth>
void launch_attention(const Arguments& arguments) {
  const Launch& call = *arguments.launch;
  const auto describe_input = [&](std::size_t i) {
    return describe_operand<const float>(call.inputs[i], input<float>(arguments, i),
                                         arguments.inputs[i]);
  };
  const auto describe_output = [&](std::size_t i) {
    return describe_operand<float>(call.outputs[i], output<float>(arguments, i),
                                   arguments.outputs[i]);
  };
  const Shape& shape = call.inputs[0].shape;
  Problem problem{.query = describe_input(0),
                  .key = describe_input(1),
                  .value = describe_input(2),
                  .bias = describe_input(3),
                  .head_count = FastDivmod(shape[1]),
                  .tile_count = FastDivmod(divide_up(shape[2], resident_rows)),
                  .depth = static_cast<int>(shape[3]),
                  .scale = static_cast<float>(1 / std::sqrt(static_cast<double>(shape[3]))),
                  .is_causal = call.attributes<kernels::Sight>() == kernels::Sight::Causal};
  const auto make_grid = [&](int resident_tiles) {
    const int row_count = resident_tiles * resident_rows + 2 * streamed_rows;
    return Grid{shape[0] * shape[1] * problem.tile_count.get_divisor(), block_threads,
                sizeof(float) * row_count * Tile<max_depth>::pitch};
  };
  if (call.kernel == &kernels::attention_kernel) {
    return launch_programmatic(arguments, attention_forward<max_depth>, make_grid(1), problem,
                               describe_output(0));
  }
  problem.output_grad = describe_input(4);
  const auto statistics = workspace<QueryStatistics>(arguments, shape.numel() / shape[3]);
  launch_programmatic(arguments, attention_query_grad<max_depth>, make_grid(2), problem,
                      describe_output(0), statistics);
  problem.tile_count = FastDivmod(divide_up(problem.key.row_count, resident_rows));
  launch_programmatic(arguments, attention_key_value_grad<max_depth>, make_grid(2), problem,
                      describe_output(1), describe_output(2), statistics);
}

Routine prepare_attention(const Launch& call) {
  constexpr int max_depth = kernels::max_gpu_attention_depth;
  const Shape& shape = call.inputs[0].shape;
  const bool is_backward = call.kernel == &kernels::attention_grad_kernel;
  return {shape[3] > max_depth / 2 ? launch_attention<max_depth> : launch_attention<max_depth / 2>,
          is_backward ? shape.numel() / shape[3] * sizeof(QueryStatistics) : 0};
}

}  // namespace
}  // namespace attention

void install_attention() {
  kernels::attention_kernel.implement(device_type, attention::prepare_attention);
  kernels::attention_grad_kernel.implement(device_type, attention::prepare_attention);
}

}  // namespace spool::gpu::inline SPOOL_TARGET
