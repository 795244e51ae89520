// cumsum and argsort, and the sort that scatter_add shares.

#include "spool/kernels/order.h"

#include <string>

#include "cuda/platform.h"
#include "cuda/scan.cuh"
#include "cuda/sort.cuh"
#include "spool/error.h"
#include "src/element_types.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

using kernels::Direction;

Routine prepare_cumsum(const Launch& call) {
  const Shape& shape = call.inputs[0].shape;
  const scan::ScanProblem problem{shape[0], shape[1], shape[2],
                                  call.attributes<Direction>() == Direction::Down};
  return kernels::dispatch_stored_type(call.inputs[0].dtype, [&]<class T>(T) {
    const auto run = [=](const Arguments& arguments) {
      scan::launch_scan<T>(arguments, problem, input<T>(arguments, 0),
                           output<kernels::SumType<T>>(arguments, 0), 0);
    };
    return Routine{run, scan::get_scan_workspace_bytes(problem)};
  });
}

KeyType get_key_type(DType dtype) {
  if (dtype == DType::Float16) return KeyType::Float16;
  if (dtype == DType::BFloat16) return KeyType::BFloat16;
  return is_floating(dtype) ? KeyType::Floating : KeyType::Signed;
}

Routine prepare_argsort(const Launch& call) {
  const Shape& shape = call.inputs[0].shape;
  if (shape[1] > max_sort_length) {
    throw ShapeError("a GPU sorts an axis of at most " + std::to_string(max_sort_length) +
                     " elements, but this one has " + std::to_string(shape[1]) + ".");
  }
  return kernels::dispatch_stored_type(call.inputs[0].dtype, [&]<class T>(T) {
    using Key = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
    using Stored = std::conditional_t<sizeof(T) == 1, std::uint8_t,
                                      std::conditional_t<sizeof(T) == 2, std::uint16_t, Key>>;
    const SortProblem problem{.row_count = shape[0],
                              .length = static_cast<int>(shape[1]),
                              .output_length = static_cast<int>(call.outputs[0].shape[1]),
                              .key_bits = sizeof(T) == 1 ? 8 : 8 * sizeof(Key),
                              .key_type = get_key_type(call.inputs[0].dtype),
                              .direction = call.attributes<Direction>()};
    const auto run = [=](const Arguments& arguments) {
      launch_sort<Key, Stored>(arguments, problem, input<Stored>(arguments, 0),
                               {.wide_positions = output<std::int64_t>(arguments, 0)});
    };
    return Routine{run, get_sort_workspace_bytes(problem, sizeof(Key))};
  });
}

}  // namespace

std::size_t get_sort_workspace_bytes(const SortProblem& problem, std::size_t key_bytes) {
  using namespace radix_sort;
  if (problem.length <= tile_length) return 0;
  const ScanProblem counts_problem = get_counts_problem(problem);
  return counts_problem.outer * counts_problem.length * sizeof(std::int64_t) +
         2 * problem.row_count * problem.length * (key_bytes + sizeof(int)) +
         scan::get_scan_workspace_bytes(counts_problem);
}

template <class Key, class Stored>
void launch_sort(const Arguments& arguments, const SortProblem& problem,
                 std::type_identity_t<Global<const Stored>> keys, const SortOutput<Key>& output) {
  using namespace radix_sort;
  if (problem.length > tile_length)
    return launch_radix_passes<Key, Stored>(arguments, problem, keys, output);
  if (problem.length <= max_counted_length) {
    const Grid grid{divide_up(problem.row_count * problem.length, max_threads), max_threads};
    return launch_programmatic(arguments, sort_by_counting<Key, Stored>, grid, problem,
                               Divisor(problem.length), keys, output);
  }
  const auto thread_count = static_cast<int>(divide_up(problem.length, radix) * warp_size);
  launch_programmatic(arguments, sort_tiles<Key, Stored>,
                      {problem.row_count, thread_count, TileStorage<Key>::get_bytes(thread_count)},
                      RadixPass{problem, FastDivmod(1), 0, problem.key_bits}, keys,
                      Global<const int>(), Global<const std::int64_t>(), output);
}

template void launch_sort<std::uint32_t>(const Arguments&, const SortProblem&,
                                         Global<const std::uint32_t>,
                                         const SortOutput<std::uint32_t>&);

void install_order() {
  kernels::cumsum_kernel.implement(device_type, prepare_cumsum);
  kernels::argsort_kernel.implement(device_type, prepare_argsort);
}

}  // namespace spool::gpu::inline SPOOL_TARGET
