#include "cuda/gemm/problem.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>
#include <ranges>

#include "cuda/walk.h"
#include "spool/gpu/launch.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

/// The bit fields of one array's positions.
struct PositionFields {
  Shape units;  ///< What a step along each axis adds. Zero if the axis has no padding.
  std::int64_t origin = 0, last = 0, guards = 0;
  int bit_count = 0;
  double max_offset = 0;  ///< A bound on the magnitude of any sum of offsets.
};

PositionFields lay_out_fields(const Contraction& contraction, Role role) {
  const Operand& array = contraction.arrays[role];
  const Shape& origin = contraction.origins[role];
  Shape min_index = origin;
  Shape max_index = origin;
  for (const Digits* digits :
       {&contraction.batch, &contraction.rows, &contraction.columns, &contraction.depth}) {
    for (const Digit& digit : *digits) {
      const Move move = digit.moves[role];
      (move.amount < 0 ? min_index : max_index)[move.axis] += (digit.size - 1) * move.amount;
    }
  }

  PositionFields fields{.units = Shape::filled(origin.rank(), 0)};
  for (int axis = 0; axis < origin.rank(); ++axis) {
    const std::int64_t size = array.shape[axis];
    const std::int64_t range =
        std::max(max_index[axis], size - 1) - std::min<std::int64_t>(min_index[axis], 0);
    fields.max_offset +=
        static_cast<double>(range) * static_cast<double>(std::abs(array.strides[axis]));
    if (min_index[axis] >= 0 && max_index[axis] < size) continue;
    const int first_bit = fields.bit_count;
    fields.bit_count += static_cast<int>(std::bit_width(static_cast<std::uint64_t>(range))) + 1;
    if (fields.bit_count > 62) break;
    fields.units[axis] = std::int64_t{1} << first_bit;
    fields.origin += origin[axis] * fields.units[axis];
    fields.last += (size - 1) * fields.units[axis];
    fields.guards += std::int64_t{1} << (fields.bit_count - 1);
  }
  return fields;
}

std::int64_t get_offset(const Operand& array, Move move) {
  return move.amount * stride_of(array, move.axis);
}

std::int64_t get_position(const PositionFields& fields, Move move) {
  return move.amount * fields.units[move.axis];
}

/// The digits, with those that continue each other merged. `get_strides` gives a digit's tracks.
template <int track_count, class GetStrides>
Walk<track_count> merge_digits(const Digits& digits, GetStrides get_strides) {
  Walk<track_count> merged;
  for (const auto& digit : std::views::reverse(digits)) {
    if (digit.size > 1) merged.add_outer(digit.size, get_strides(digit));
  }
  return merged;
}

template <class Index, int track_count, int max_rank>
void assign_digits(IndexMap<Index, track_count, max_rank>& map, const Walk<track_count>& digits) {
  map.count = static_cast<Index>(digits.count);
  map.rank = static_cast<int>(digits.rank);
  for (int axis = 0; axis < map.rank; ++axis) {
    if (axis + 1 < map.rank) map.sizes[axis] = Divmod<Index>(digits.sizes[axis].value());
    std::ranges::transform(digits.strides[axis], map.strides[axis].begin(),
                           [](std::int64_t stride) { return static_cast<Index>(stride); });
  }
}

/// The stride between an index's neighbours, or the largest value if it has none.
template <class Map>
std::int64_t get_inner_stride(const Map& map, int track) {
  const std::int64_t stride = std::abs(map.strides[0][track]);
  return stride != 0 ? stride : INT64_MAX;
}

template <class Map>
void make_result_dense(Map& map, std::int64_t stride, bool indexes_vector) {
  using Index = typename Map::Tracks::value_type;
  for (int axis = 0; axis < map.rank; ++axis) {
    map.strides[axis][ResultOffset] = static_cast<Index>(stride);
    map.strides[axis][ResultPosition] = 0;
    map.strides[axis][VectorOffset] = indexes_vector ? static_cast<Index>(stride) : 0;
    if (axis + 1 < map.rank) stride *= map.sizes[axis].get_divisor();
  }
}

}  // namespace

template <class Index>
std::optional<GemmProblem<Index>> make_gemm_problem(const Contraction& contraction) {
  const auto& arrays = contraction.arrays;
  const Operand& vector = arrays[arrays[RowSums].present() ? RowSums : Bias];
  // Indices run up to a tile past their counts, which this limit leaves a margin for.
  constexpr double limit = 0.99 * static_cast<double>(std::numeric_limits<Index>::max());
  const auto count = [](const Digits& digits) { return static_cast<double>(count_of(digits)); };
  if (count(contraction.batch) * count(contraction.rows) * count(contraction.columns) > limit ||
      count(contraction.depth) > limit / 2 ||
      static_cast<double>(extent_in_bytes(vector)) > limit) {
    return std::nullopt;
  }

  GemmProblem<Index> problem;
  PositionFields fields[3];
  for (const auto& [role, layout] :
       {std::pair(Right, &problem.a), {Left, &problem.b}, {Result, &problem.c}}) {
    using Position = typename Coordinate<Index>::Position;
    const PositionFields& own = fields[role] = lay_out_fields(contraction, role);
    if (own.max_offset > limit || own.bit_count > std::countr_zero(Coordinate<Index>::past_end)) {
      return std::nullopt;
    }
    for (int axis = 0; axis < contraction.origins[role].rank(); ++axis) {
      layout->origin.offset +=
          static_cast<Index>(get_offset(arrays[role], {axis, contraction.origins[role][axis]}));
    }
    layout->origin.position = static_cast<Position>(own.origin);
    layout->bounds.last = static_cast<Position>(own.last);
    layout->bounds.guards += static_cast<Position>(own.guards);
    if (count_of(contraction.batch) == 1) continue;
    layout->batch_stride =
        static_cast<Index>(get_offset(arrays[role], contraction.batch[0].moves[role]));
  }
  problem.batch_count = static_cast<Index>(count_of(contraction.batch));
  if (problem.batch_count > 1) {
    problem.vector_batch_stride =
        static_cast<Index>(get_offset(vector, contraction.batch[0].moves[Result]));
  }

  const auto merge_lines = [&](const Digits& digits, Role factor) {
    return merge_digits<line_track_count>(digits, [&](const Digit& digit) {
      const Move own = digit.moves[factor];
      const Move result = digit.moves[Result];
      return std::array{get_offset(arrays[factor], own), get_position(fields[factor], own),
                        get_offset(arrays[Result], result), get_position(fields[Result], result),
                        get_offset(vector, result)};
    });
  };
  assign_digits(problem.m, merge_lines(contraction.columns, Right));
  assign_digits(problem.n, merge_lines(contraction.rows, Left));
  assign_digits(problem.k,
                merge_digits<depth_track_count>(contraction.depth, [&](const Digit& digit) {
                  const Move a = digit.moves[Right];
                  const Move b = digit.moves[Left];
                  return std::array{get_offset(arrays[Right], a), get_position(fields[Right], a),
                                    get_offset(arrays[Left], b), get_position(fields[Left], b)};
                }));

  problem.a_along_k =
      get_inner_stride(problem.k, OffsetInA) < get_inner_stride(problem.m, FactorOffset);
  problem.b_along_k =
      get_inner_stride(problem.k, OffsetInB) < get_inner_stride(problem.n, FactorOffset);
  problem.c_along_n =
      get_inner_stride(problem.n, ResultOffset) < get_inner_stride(problem.m, ResultOffset);
  return problem;
}

template <class Index>
GemmProblem<Index> make_partial_problem(GemmProblem<Index> problem) {
  const Index pitch = problem.m.count + 1;
  make_result_dense(problem.m, 1, false);
  make_result_dense(problem.n, pitch, true);
  problem.c = {.batch_stride = pitch * problem.n.count};
  problem.vector_batch_stride = problem.c.batch_stride;
  problem.c_along_n = false;
  return problem;
}

std::uint8_t get_narrow_operands(const Contraction& contraction) {
  std::uint8_t flags = 0;
  for (const auto& [role, flag] : {std::pair(Right, NarrowA),
                                   {Left, NarrowB},
                                   {Result, NarrowC},
                                   {Addend, NarrowAddend},
                                   {Gate, NarrowGate}}) {
    const Operand& array = contraction.arrays[role];
    if (array.present() && size_of(array.dtype) == 2) flags |= flag;
  }
  return flags;
}

bool is_vectorizable(const Contraction& contraction, Role factor) {
  const Operand& array = contraction.arrays[factor];
  const PositionFields fields = lay_out_fields(contraction, factor);
  const auto get_strides = [&](const Digit& digit) {
    return std::array{get_offset(array, digit.moves[factor]),
                      get_position(fields, digit.moves[factor])};
  };
  const Walk<2> depth = merge_digits<2>(contraction.depth, get_strides);
  bool is_aligned = array.dtype == DType::Float32 && fields.guards == 0 &&
                    depth.strides[0][0] == 1 && depth.sizes[0].value() % 4 == 0;
  for (int axis = 1; axis < depth.rank; ++axis) is_aligned &= depth.strides[axis][0] % 4 == 0;
  for (const Digits* digits :
       {&contraction.batch, factor == Left ? &contraction.rows : &contraction.columns}) {
    for (const Digit& digit : *digits)
      is_aligned &= digit.size == 1 || get_strides(digit)[0] % 4 == 0;
  }
  for (int axis = 0; axis < array.shape.rank(); ++axis) {
    is_aligned &= get_offset(array, {axis, contraction.origins[factor][axis]}) % 4 == 0;
  }
  return is_aligned;
}

template std::optional<GemmProblem<std::int32_t>> make_gemm_problem(const Contraction&);
template std::optional<GemmProblem<std::int64_t>> make_gemm_problem(const Contraction&);
template GemmProblem<std::int32_t> make_partial_problem(GemmProblem<std::int32_t>);
template GemmProblem<std::int64_t> make_partial_problem(GemmProblem<std::int64_t>);

}  // namespace spool::gpu::inline SPOOL_TARGET
