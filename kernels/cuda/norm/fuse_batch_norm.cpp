// Fuses the ops around batch norm into its kernels: see BatchNormFusion.

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "cuda/map/passes.h"
#include "cuda/norm/batch_norm_plan.h"
#include "cuda/rewrites.h"
#include "spool/array.h"
#include "spool/kernels/batch_norm.h"
#include "spool/kernels/pool.h"
#include "src/hoist.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

using kernels::BatchStatistics;
using kernels::Formula;
using kernels::IsDead;
using kernels::MapProgram;
using Forward = BatchNormForward;
using Backward = BatchNormBackward;

template <class Change>
void change_fusion(Launch& norm, Change change) {
  auto fusion = norm.attributes<BatchNormFusion>();
  change(fusion);
  norm.set_attributes(fusion);
}

bool is_unused_by(const Launch& norm, const Operand& operand) {
  return !uses_slot(norm.inputs, operand.slot) && !uses_slot(norm.outputs, operand.slot);
}

/// The window size of a pool whose windows are quads of x [N, C, L], or else 0.
std::int64_t get_quad_window(const Launch& pool, const Operand& x) {
  const kernels::WindowAxis axis =
      pool.attributes<kernels::Window>().axes[kernels::max_spatial_axes - 1];
  const bool tiles_row = axis.size == axis.stride && axis.dilation == 1 && axis.padding == 0;
  return x.shape.rank() == 3 && tiles_row && axis.size <= quad_lanes ? axis.size : 0;
}

bool absorb_running_update(Launch& norm, const Launch& update) {
  const Operand& statistics = norm.outputs[Forward::Statistics];
  if (!is_formula(update, Formula::Lerp, {0, 1, MapProgram::first_scalar}) ||
      !statistics.present()) {
    return false;
  }
  const Operand& running = update.outputs[0];
  const auto is_row = [&](BatchStatistics::Row row) {
    const std::int64_t channel_count = statistics.shape[1];
    return update.inputs[1] == Operand{statistics.slot,   statistics.dtype,
                                       statistics.device, statistics.offset + row * channel_count,
                                       {channel_count},   {1}};
  };
  const bool is_mean = is_row(BatchStatistics::Mean);
  Operand& output = norm.outputs[is_mean ? Forward::NewMean : Forward::NewVariance];
  if ((!is_mean && !is_row(BatchStatistics::UnbiasedVariance)) || output.present() ||
      running != update.inputs[0] || !is_contiguous(running) || !is_unused_by(norm, running)) {
    return false;
  }
  output = norm.inputs[is_mean ? Forward::Mean : Forward::Variance] = running;
  norm.scalars[is_mean ? Forward::MeanMomentum : Forward::VarianceMomentum] = update.scalars[0];
  return true;
}

bool absorb_relu(Launch& norm, const Launch& relu, const IsDead& is_dead) {
  Operand& y = norm.outputs[Forward::Y];
  if (!is_formula(relu, Formula::Relu, {0}) || relu.inputs[0] != y ||
      norm.outputs[Forward::Pooled].present() || norm.outputs[Forward::Sums].present()) {
    return false;
  }
  const Operand& result = relu.outputs[0];
  if (result != y && !(is_dead(y.slot) && is_contiguous(result) && is_unused_by(norm, result))) {
    return false;
  }
  y = result;
  change_fusion(norm, [](BatchNormFusion& fusion) { fusion.has_relu = 1; });
  return true;
}

bool absorb_pool(Launch& norm, const Launch& pool) {
  if (pool.kernel != &kernels::max_pool_kernel || pool.inputs[0] != norm.outputs[Forward::Y] ||
      norm.outputs[Forward::Pooled].present() || norm.outputs[Forward::Sums].present()) {
    return false;
  }
  const std::int64_t window = get_quad_window(pool, pool.inputs[0]);
  const auto is_writable = [&](const Operand& output) {
    return output.present() && is_contiguous(output) && is_unused_by(norm, output);
  };
  if (window == 0 || !is_writable(pool.outputs[0]) || !is_writable(pool.outputs[1])) return false;
  norm.outputs[Forward::Pooled] = pool.outputs[0];
  norm.outputs[Forward::Winners] = pool.outputs[1];
  change_fusion(norm, [&](BatchNormFusion& fusion) {
    fusion.window = window;
    fusion.pooled_length = pool.outputs[0].shape.back();
  });
  return true;
}

bool absorb_spatial_sum(Launch& norm, const Launch& sum) {
  if (sum.kernel != &kernels::map_kernel || sum.guarded || sum.inputs.size() != 1 ||
      sum.outputs.size() != 1 || norm.outputs[Forward::Sums].present()) {
    return false;
  }
  const auto program = sum.attributes<MapProgram>();
  const Operand& terms =
      norm.outputs[norm.outputs[Forward::Pooled].present() ? Forward::Pooled : Forward::Y];
  const Operand& sums = sum.outputs[0];
  Shape row_shape = Shape::filled(terms.shape.rank(), 1);
  std::copy_n(terms.shape.begin(), 2, row_shape.begin());
  if (program.results[0] != 0 || program.compute != DType::Float32 || sum.inputs[0] != terms ||
      sums.shape != row_shape || sums.dtype != DType::Float32 || !is_contiguous(sums) ||
      !is_unused_by(norm, sums) || plan_channels(norm, true, true).layout.split_count > 1) {
    return false;
  }
  norm.outputs[Forward::Sums] = sums;
  return true;
}

bool absorb_sum_division(Launch& norm, const Launch& division, const IsDead& is_dead) {
  Operand& sums = norm.outputs[Forward::Sums];
  if (!sums.present() || norm.attributes<BatchNormFusion>().has_divisor != 0) return false;
  const std::optional<Operand> means = match_division(sums, division);
  if (!means || !is_dead(sums.slot) || !is_unused_by(norm, *means)) return false;
  sums = *means;
  norm.scalars[Forward::Divisor] = division.scalars[0];
  change_fusion(norm, [](BatchNormFusion& fusion) { fusion.has_divisor = 1; });
  return true;
}

bool absorb_into_forward(Launch& norm, const Launch& candidate, const IsDead& is_dead) {
  return norm.kernel == &kernels::batch_norm_kernel &&
         (absorb_running_update(norm, candidate) || absorb_relu(norm, candidate, is_dead) ||
          absorb_pool(norm, candidate) || absorb_spatial_sum(norm, candidate) ||
          absorb_sum_division(norm, candidate, is_dead));
}

/// num_batches_tracked depends on nothing, so it is recognised by following the norm directly.
void absorb_counter(Launch& norm, Launch& increment) {
  if (!norm.outputs[Forward::Statistics].present() ||
      !is_formula(increment, Formula::Add, {0, MapProgram::first_scalar}, DType::Int64) ||
      increment.outputs[0] != increment.inputs[0] || increment.outputs[0].shape.numel() != 1) {
    return;
  }
  norm.inputs[Forward::Counter] = norm.outputs[Forward::NewCounter] = increment.outputs[0];
  norm.scalars[Forward::Increment] = increment.scalars[0];
  increment = {};
}

/// Whether `copy` is the backup of `buffer` that an UndoableWrite queues.
bool is_buffer_backup(const Launch& copy, const Operand& buffer) {
  if (copy.kernel != &kernels::map_kernel || copy.guarded || copy.inputs.size() != 1 ||
      copy.outputs.size() != 1 || !buffer.present()) {
    return false;
  }
  const auto program = copy.attributes<MapProgram>();
  const auto matches_buffer = [&](const Operand& operand) {
    return operand.dtype == buffer.dtype && operand.shape.numel() == buffer.shape.numel() &&
           is_contiguous(operand);
  };
  const Operand& source = copy.inputs[0];
  return program.results[0] == 0 && program.compute == buffer.dtype && source.slot == buffer.slot &&
         source.offset == buffer.offset && matches_buffer(source) &&
         matches_buffer(copy.outputs[0]);
}

/// The backups directly precede the norm, and the kernel reads the old values anyway.
void absorb_backups(std::span<Launch> preceding, Launch& norm) {
  constexpr std::array<std::pair<Forward::Output, Forward::Output>, 3> buffers = {
      {{Forward::NewVariance, Forward::OldVariance},
       {Forward::NewMean, Forward::OldMean},
       {Forward::NewCounter, Forward::OldCounter}}};
  auto copy = preceding.rbegin();
  for (const auto& [updated, backup] : buffers) {
    if (copy == preceding.rend() || !is_buffer_backup(*copy, norm.outputs[updated]) ||
        !is_unused_by(norm, copy->outputs[0])) {
      return;
    }
    norm.outputs[backup] = std::exchange(*copy++, {}).outputs[0];
  }
}

bool is_readable_gradient(const Operand& dy) {
  return get_row_strides(dy) && extent_of(dy.shape, dy.strides) <= kernels::max_batch_norm_extent;
}

/// The backward kernel recomputes the relu's mask, so it must be the output of the forward launch
/// that wrote these statistics.
void absorb_relu_backward(Launch& grad, const SlotUses& uses) {
  Launch* gate = uses.find_private_producer(grad.inputs[Backward::Dy]);
  const Launch* norm = uses.find_last_writer(grad.inputs[Backward::Statistics].slot);
  if (gate == nullptr || norm == nullptr || !is_formula(*gate, Formula::ReluGate, {0, 1}) ||
      norm->kernel != &kernels::batch_norm_kernel ||
      norm->attributes<BatchNormFusion>().has_relu == 0 ||
      gate->outputs[0] != grad.inputs[Backward::Dy] ||
      gate->inputs[1] != norm->outputs[Forward::Y] ||
      uses.find_last_writer(gate->inputs[1].slot) != norm ||
      !is_readable_gradient(gate->inputs[0])) {
    return;
  }
  grad.inputs[Backward::Dy] = std::exchange(*gate, {}).inputs[0];
  change_fusion(grad, [](BatchNormFusion& fusion) { fusion.has_relu = 1; });
}

void absorb_pool_backward(Launch& grad, const SlotUses& uses) {
  Launch* unpool = uses.find_private_producer(grad.inputs[Backward::Dy]);
  if (unpool == nullptr || unpool->kernel != &kernels::max_pool_grad_kernel ||
      unpool->outputs[0] != grad.inputs[Backward::Dy]) {
    return;
  }
  const std::int64_t window = get_quad_window(*unpool, unpool->outputs[0]);
  if (window == 0 || !is_readable_gradient(unpool->inputs[0]) || !is_contiguous(unpool->inputs[1]))
    return;
  grad.inputs[Backward::Dy] = unpool->inputs[0];
  grad.inputs.push_back(unpool->inputs[1]);
  *unpool = {};
  change_fusion(grad, [&](BatchNormFusion& fusion) {
    fusion.window = window;
    fusion.pooled_length = grad.inputs[Backward::Winners].shape.back();
  });
}

}  // namespace

void fuse_batch_norms(Graph& graph) {
  std::vector<Launch>& launches = graph.launches;
  for (Launch& norm : launches) {
    if (norm.kernel != &kernels::batch_norm_kernel) continue;
    norm.inputs.resize(Forward::input_count);
    norm.outputs.resize(Forward::output_count);
    norm.scalars.resize(Forward::scalar_count, int{norm.scalars[Forward::Eps]});
  }
  kernels::hoist(graph, absorb_into_forward);
  for (std::size_t position = 0; position + 1 < launches.size(); ++position) {
    if (launches[position].kernel != &kernels::batch_norm_kernel) continue;
    absorb_counter(launches[position], launches[position + 1]);
    absorb_backups(std::span(launches).first(position), launches[position]);
  }

  const SlotUses uses(graph);
  for (Launch& grad : launches) {
    if (grad.kernel != &kernels::batch_norm_grad_kernel) continue;
    absorb_relu_backward(grad, uses);
    absorb_pool_backward(grad, uses);
    if (const std::optional<int> divisor = absorb_division(grad.inputs[Backward::Dy], uses)) {
      grad.scalars = {*divisor};
    }
  }
  erase_absorbed(graph);
  drop_unread_outputs(graph, kernels::batch_norm_kernel,
                      {Forward::Y, Forward::Pooled, Forward::Winners});
}

}  // namespace spool::gpu::inline SPOOL_TARGET
