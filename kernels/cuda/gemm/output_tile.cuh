#pragma once

// What every GEMM kernel does before and after its main loop.

#include <cmath>

#include "cuda/epilogue.cuh"
#include "cuda/gemm/elements.cuh"

namespace spool::gpu::inline SPOOL_TARGET {

__device__ __forceinline__ int get_thread_index() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int get_warp_index() { return get_thread_index() / warp_size; }
__device__ __forceinline__ int get_lane_index() { return get_thread_index() % warp_size; }
__device__ __forceinline__ int get_warp_count() { return static_cast<int>(blockDim.x) / warp_size; }

template <class Index>
struct alignas(16) DepthCoordinates {
  Coordinate<Index> a, b;
};

/// One block's tile of c. Thread i locates line i: the tile's rows of `a`, then its rows of `b`.
/// The block has a power of two of threads, and at least `line_count`.
template <class T, class Index, Precision precision, int tile_m, int tile_n>
class OutputTile {
 public:
  using Position = typename Coordinate<Index>::Position;
  using Line = FactorLine<T, Index, precision>;

  struct alignas(16) ResultLine {
    Coordinate<Index> result;
    Index vector_offset;
    T bias;
  };

  static constexpr int line_count = tile_m + tile_n;

  /// Shared memory ends as the ResultLines, then one or more parts [tile_n][pitch] to be added.
  /// Element tile_m of each of a part's rows is a row sum of `b`.
  static constexpr int pitch = tile_m + 4;
  static constexpr int part_size = tile_n * pitch;
  static constexpr std::size_t table_bytes = line_count * sizeof(ResultLine);
  static constexpr std::size_t part_bytes = part_size * sizeof(T);

  __device__ explicit OutputTile(const GemmCall<T, Index>& call)
      : call_(call), problem_(call.problem) {
    auto block = static_cast<std::int32_t>(blockIdx.x);
    const Index inner = call.inner_tiles.divmod(block);
    const Index outer = call.outer_tiles.divmod(block);
    batch = call.batches.divmod(block);
    first_m = (call.n_is_inner ? outer : inner) * tile_m;
    first_n = (call.n_is_inner ? inner : outer) * tile_n;
    first_k = block * call.k_per_split;
    end_k = problem_.k.count - first_k < call.k_per_split ? problem_.k.count
                                                          : first_k + call.k_per_split;
    const int thread = get_thread_index();
    if (thread < tile_m) {
      locate_line(problem_.m, problem_.a, first_m + thread);
    } else if (thread < line_count) {
      locate_line(problem_.n, problem_.b, first_n + thread - tile_m);
      const Index split_offset = block * call.split_stride;
      line_.result = line_.result + problem_.c.origin;
      line_.result.offset += batch * problem_.c.batch_stride + split_offset;
      line_.vector_offset += batch * problem_.vector_batch_stride + split_offset;
    }
  }

  __device__ void publish_lines(Shared<Coordinate<Index>> lines) const {
    if (get_thread_index() < line_count) lines[get_thread_index()] = factor_;
  }

  __device__ Line make_a_line(Coordinate<Index> line) const {
    return {{call_.a, (call_.narrow & NarrowA) != 0}, line};
  }
  __device__ Line make_b_line(Coordinate<Index> line) const {
    return {{call_.b, (call_.narrow & NarrowB) != 0}, line};
  }

  __device__ DepthCoordinates<Index> locate_depth(Index k) const {
    constexpr Coordinate<Index> past_end{0, Coordinate<Index>::past_end};
    if (k >= end_k) return {past_end, past_end};
    const auto tracks = problem_.k.evaluate(k);
    return {{tracks[OffsetInA], static_cast<Position>(tracks[PositionInA])},
            {tracks[OffsetInB], static_cast<Position>(tracks[PositionInB])}};
  }

  /// Waits for the kernel's predecessors, and starts to load the bias.
  __device__ void begin_loads() {
    wait_for_predecessors();
    if (call_.bias && has_bias_) line_.bias = call_.bias[line_.vector_offset];
  }

  __device__ bool needs_row_sums() const { return call_.row_sums && first_m == 0; }

  __device__ static Shared<T> get_part(int part) {
    return cast<T>(shared_memory<std::byte>() + table_bytes) + part * part_size;
  }

  /// Writes a warp's mma results, 16 rows from `row`, to a part. Returns whether any is NaN.
  template <int count>
  __device__ static bool write_fragments(int part, int row, const float (&sums)[count][4]) {
    const int lane = get_lane_index();
    const Shared<T> first = get_part(part) + (lane % 4 * 2 * pitch + row + lane / 4);
    bool has_nan = false;
#pragma unroll
    for (int index = 0; index < 4 * count; ++index) {
      const float sum = sums[index / 4][index % 4];
      first[(index / 4 * 8 + index % 2) * pitch + index % 4 / 2 * 8] = sum;
      has_nan |= std::isnan(sum);
    }
    return has_nan;
  }

  /// The definition of the block's sum for one element. It skips padding, and stops at a NaN.
  __device__ T compute_element(int m, int n) const {
    if (first_m + m >= problem_.m.count || first_n + n >= problem_.n.count) return 0;
    const Line a = make_a_line(get_factor(problem_.a, problem_.m.evaluate(first_m + m)));
    const Line b = make_b_line(get_factor(problem_.b, problem_.n.evaluate(first_n + n)));
    T sum = 0;
#pragma unroll 1
    for (Index k = first_k; k < end_k && !std::isnan(sum); ++k) {
      const DepthCoordinates<Index> depth = locate_depth(k);
      if (!problem_.a.bounds.contains((a.line + depth.a).position) ||
          !problem_.b.bounds.contains((b.line + depth.b).position)) {
        continue;
      }
      sum += round_factor<precision>(a.reader.decode(a.load(problem_.a.bounds, depth.a))) *
             round_factor<precision>(b.reader.decode(b.load(problem_.b.bounds, depth.b)));
    }
    return sum;
  }

  /// Adds the parts, applies the epilogue and stores, `unroll` elements at a time in each thread.
  /// If a thread says `has_nan`, the sums that are NaN are first computed again by the definition:
  /// an infinity may have met a zero of padding, or been split.
  template <int unroll>
  __device__ void store(int part_count, bool has_nan) const {
    if (get_thread_index() < line_count) shared_memory<ResultLine>()[get_thread_index()] = line_;
    if (__syncthreads_or(has_nan) != 0) recompute_nans(part_count);

    const int thread = get_thread_index();
    const auto thread_count = static_cast<int>(blockDim.x);
    // Neighbouring threads store neighbours in memory: a whole row of the tile, or a sector.
    const int row_threads = problem_.c_along_n ? 8 : 1;
    const int n_threads = thread_count / tile_m > row_threads ? thread_count / tile_m : row_threads;
    const int m_threads =
        problem_.c_along_n && thread_count < 8 * tile_m ? thread_count / 8 : tile_m;
    const int own_m = problem_.c_along_n ? thread / 8 % tile_m : thread % tile_m;
    const int own_n = problem_.c_along_n ? thread % 8 + thread / (8 * tile_m) * 8 : thread / tile_m;
#pragma unroll 1
    for (int m = own_m; m < tile_m; m += m_threads) {
#pragma unroll 1
      for (int n = own_n; n < tile_n; n += unroll * n_threads) {
        store_elements<unroll>(part_count, m, n, n_threads);
      }
    }
    if (needs_row_sums() && thread < tile_n && first_n + thread < problem_.n.count) {
      call_.row_sums[get_result_line(tile_m + thread).vector_offset] =
          add_parts(part_count, tile_m, thread);
    }
  }

  Index batch, first_m, first_n, first_k, end_k;

 private:
  template <class Tracks>
  __device__ Coordinate<Index> get_factor(const MatrixLayout<Index>& layout,
                                          const Tracks& tracks) const {
    return layout.origin + Coordinate<Index>{tracks[FactorOffset] + batch * layout.batch_stride,
                                             static_cast<Position>(tracks[FactorPosition])};
  }

  template <class Map>
  __device__ void locate_line(const Map& map, const MatrixLayout<Index>& layout, Index index) {
    if (index >= map.count) return;
    const auto tracks = map.evaluate(index);
    factor_ = get_factor(layout, tracks);
    line_.result = {tracks[ResultOffset], static_cast<Position>(tracks[ResultPosition])};
    line_.vector_offset = tracks[VectorOffset];
    has_bias_ = call_.bias_along_m == (get_thread_index() < tile_m);
  }

  __device__ static ResultLine get_result_line(int line) {
    return shared_memory<ResultLine>()[line];
  }

  __device__ static T add_parts(int part_count, int m, int n) {
    T sum = get_part(0)[n * pitch + m];
#pragma unroll 4
    for (int part = 1; part < part_count; ++part) sum += get_part(part)[n * pitch + m];
    return sum;
  }

  __device__ void recompute_nans(int part_count) const {
#pragma unroll 1
    for (int index = get_thread_index(); index < tile_m * tile_n; index += blockDim.x) {
      const int n = index / tile_m;
      const int m = (index + n) % tile_m;  // Both a row and a column spread over many threads.
      if (!std::isnan(add_parts(part_count, m, n))) continue;
      get_part(0)[n * pitch + m] = compute_element(m, n);
#pragma unroll 1
      for (int part = 1; part < part_count; ++part) get_part(part)[n * pitch + m] = 0;
    }
    __syncthreads();
  }

  template <int count>
  __device__ void store_elements(int part_count, int m, int first, int n_step) const {
    const ElementReader<T, precision> addend(call_.addend, (call_.narrow & NarrowAddend) != 0);
    const ElementReader<T, precision> gate(call_.gate, (call_.narrow & NarrowGate) != 0);
    const ResultLine row = get_result_line(m);
    Index offsets[count];
    bool is_inside[count];
    T sums[count], addends[count], gates[count];
#pragma unroll
    for (int index = 0; index < count; ++index) {
      const int n = first + index * n_step;
      const ResultLine column = get_result_line(tile_m + n % tile_n);
      const Coordinate<Index> element = row.result + column.result;
      offsets[index] = element.offset;
      is_inside[index] = n < tile_n && problem_.c.bounds.contains(element.position);
      addends[index] = call_.addend && is_inside[index] ? addend.load(element.offset) : T(0);
      gates[index] = call_.gate && is_inside[index] ? gate.load(element.offset) : T(1);
      sums[index] = n < tile_n ? add_parts(part_count, m, n) + (row.bias + column.bias) : T(0);
    }
#pragma unroll
    for (int index = 0; index < count; ++index) {
      const T value = apply_activation(sums[index] + addend.decode(addends[index]), call_.relu,
                                       gate.decode(gates[index]));
      if (!is_inside[index]) continue;
      store_element<precision>(call_.c, (call_.narrow & NarrowC) != 0, offsets[index], value);
    }
  }

  const GemmCall<T, Index>& call_;
  const GemmProblem<Index>& problem_;
  Coordinate<Index> factor_ = {0, Coordinate<Index>::past_end};
  ResultLine line_ = {{0, Coordinate<Index>::past_end}, 0, 0};
  bool has_bias_ = false;
};

}  // namespace spool::gpu::inline SPOOL_TARGET
