#include "standardize.h"

#include "op.h"
#include "sharded.h"
#include "spool/kernels/batch_norm.h"
#include "spool/kernels/norm.h"

namespace spool {
namespace {

using kernels::Map;

kernels::Term or_else(const Array& values, int otherwise) {
  return values.defined() ? kernels::Term(values) : kernels::Term(otherwise);
}

// What a derivative must know about the groups that were normalised.
struct Groups {
  Shape stats;
  std::int64_t count;
  bool whole_batch;
};

// The saved tensors of standardize().
enum SavedAt : std::uint8_t { Values, Weight, Shift, InverseDeviation, Pivot };

struct Derivatives {
  Tensor unit;  // The standardised input.
  Tensor dx;
};

// From ops that the tape can differentiate again. `distance` is x less any constant near its mean.
Derivatives derivatives_with_ops(const Tensor& distance, const Tensor& g, const Groups& groups,
                                 double eps) {
  const auto average = [&](const Tensor& values) {
    const Tensor own = sum_to(values, groups.stats);
    return (groups.whole_batch ? sum_over_replicas(own).values : own) / groups.count;
  };
  const Tensor centred = distance - average(distance);
  const Tensor inverse = rsqrt(average(square(centred)) + eps);
  const Tensor unit = centred * inverse;
  return {unit, (g - average(g) - unit * average(g * unit)) * inverse};
}

void derive_with_ops(Backward& back, const Tensor& pivot, const Groups& groups, double eps) {
  const Shape& stats = groups.stats;
  const Tensor x = back.saved(Values);
  const Tensor& g = back.grad();
  Tensor distance = x - pivot;
  if (groups.whole_batch) distance = distance - back.saved(Shift);  // Replicas' pivots differ.
  const auto [unit, dx] = derivatives_with_ops(distance, g, groups, eps);
  if (back.needs(0)) {
    const Tensor weight = back.saved(Weight);
    back.give(0, weight.defined() ? dx * weight.reshape(stats) : dx);
  }
  if (back.needs(1)) back.give(1, sum_to(g * unit, stats).reshape(back.shape(1)));
  if (back.needs(2)) back.give(2, sum_to(g, stats).reshape(back.shape(2)));
}

// With u the standardised input, dx = (g - mean(g) - u mean(g u)) weight / deviation.
void derive_in_two_passes(Backward& back, const Groups& groups) {
  const Shape& stats = groups.stats;
  const Tensor x = back.saved(Values);
  const Array& g = back.grad().array();
  const Array pivot = back.saved(Pivot).array();
  const auto blank = [&] { return Array::empty(stats, x.dtype(), x.device()); };
  const Array sum_g = blank();
  const Array sum_gd = blank();
  Map sums(x.dtype());
  const auto g_value = sums.load(g);
  sums.store(sum_g, g_value);
  sums.store(sum_gd, sums.apply(Formula::ScaledDifference,
                                {sums.load(x.array()), sums.load(pivot), g_value}));
  sums.launch();

  const Tensor shift = back.saved(Shift);
  const Tensor inverse = back.saved(InverseDeviation);
  const Array sum_gu = blank();
  kernels::map(Formula::ScaledDifference, x.dtype(), sum_gu,
               {sum_gd, evaluate(Formula::Mul, {shift, Tensor(sum_g)}).array(), inverse.array()});
  if (back.needs(0)) {
    Array all_g = sum_g;
    Array all_gu = sum_gu;
    if (groups.whole_batch) {
      const Array both = sum_over_replicas(cat({Tensor(sum_g), Tensor(sum_gu)})).values.array();
      all_g = both.slice(0, 0, 1);
      all_gu = both.slice(0, 1, 2);
    }
    // dx = g scale + (x - pivot) slope + offset
    const Array weight = per_group(back.saved(Weight), stats);
    const Array scale = blank();
    const Array slope = blank();
    const Array offset = blank();
    Map terms(x.dtype());
    const auto times = [&](Map::Value a, Map::Value b) {
      return terms.apply(Formula::Mul, {a, b});
    };
    const auto inverse_value = terms.load(inverse.array());
    const auto scale_value = times(inverse_value, terms.load(or_else(weight, 1)));
    const auto share = terms.apply(Formula::Div, {scale_value, terms.load(-groups.count)});
    const auto slope_value = times(times(share, terms.load(all_gu)), inverse_value);
    terms.store(scale, scale_value);
    terms.store(slope, slope_value);
    terms.store(offset, terms.apply(Formula::Sub, {times(share, terms.load(all_g)),
                                                   times(slope_value, terms.load(shift.array()))}));
    terms.launch();

    const Tensor dx = new_result(x.shape(), x);
    Map map(x.dtype());
    const auto correction = map.apply(Formula::Normalize, {map.load(x.array()), map.load(pivot),
                                                           map.load(slope), map.load(offset)});
    map.store(dx.array(), map.apply(Formula::MulAdd, {map.load(g), map.load(scale), correction}));
    map.launch();
    back.give(0, dx);
  }
  if (back.needs(1)) back.give(1, Tensor(*sum_gu.try_reshape(back.shape(1))));
  if (back.needs(2)) back.give(2, Tensor(*sum_g.try_reshape(back.shape(2))));
}

// The saved tensors are the values, the weight and the statistics of kernels::batch_norm_kernel.
void derive_channels(Backward& back, double eps) {
  const Tensor x = back.saved(Values);
  const Array statistics = back.saved(2).array();
  const Shape stats = only_axis(x.shape(), 1);
  if (context().grad_enabled) {
    const Array pivot = get_statistic(statistics, kernels::BatchStatistics::Pivot);
    return derive_with_ops(back, Tensor(*pivot.try_reshape(stats)),
                           {stats, x.numel() / stats.numel(), false}, eps);
  }
  const Array& given = back.grad().array();
  const bool has_rows =
      given.try_reshape({x.size(0), x.size(1), x.numel() / x.size(0) / x.size(1)}) &&
      extent_of(given.shape(), given.strides()) <= kernels::max_batch_norm_extent;
  const Tensor dy = has_rows ? back.grad() : back.grad().contiguous();
  Tensor gradients[3];
  for (int input = 0; input < 3; ++input) {
    if (back.needs(input)) gradients[input] = new_result(back.shape(input), x);
  }
  submit(kernels::batch_norm_grad_kernel, {&x.array(), &dy.array(), &statistics},
         {&array_or_absent(gradients[0]), &array_or_absent(gradients[1]),
          &array_or_absent(gradients[2])},
         std::int64_t{0});
  for (int input = 0; input < 3; ++input) {
    if (back.needs(input)) back.give(input, std::move(gradients[input]));
  }
}

// The sizes are those of kernels::norm_kernel: [N, groups, channels, points].
Shape per_channel(const Shape& sizes) { return {1, sizes[1], sizes[2], 1}; }
Shape per_sample_and_group(const Shape& sizes) { return {sizes[0], sizes[1], 1, 1}; }

Array dense(const Tensor& x, const Shape& sizes) {
  return *x.contiguous().array().try_reshape(sizes);
}

Array dense_or(int otherwise, const Tensor& values, const Shape& sizes, const Tensor& like) {
  const Shape shape = {sizes[1], sizes[2]};
  return dense(values.defined() ? values : full(shape, otherwise, {like.dtype(), like.device()}),
               shape);
}

void derive_groups(Backward& back, const Shape& sizes, double eps) {
  const Tensor x = back.saved(Values);
  const Tensor weight = back.saved(Weight);
  Tensor dx, dweight, dbias;
  if (context().grad_enabled) {
    const Shape stats = per_sample_and_group(sizes);
    const Tensor grouped = x.reshape(sizes);
    const Tensor dy = back.grad().reshape(sizes);
    const Derivatives inner =
        derivatives_with_ops(grouped - Tensor(pivot_of(grouped.array(), stats)),
                             scale_and_shift(dy, weight, {}, per_channel(sizes)),
                             {stats, sizes[2] * sizes[3], false}, eps);
    dx = inner.dx.reshape(x.shape());
    dweight = sum_to(dy * inner.unit, per_channel(sizes));
    dbias = sum_to(dy, per_channel(sizes));
  } else {
    dx = new_result(x.shape(), x);
    Shape partials = sizes;
    partials[0] = kernels::count_norm_partials(x.device(), sizes);
    const Shape totals = back.needs(1) ? back.shape(1) : per_channel(sizes);
    dweight = new_result(partials[0] > 0 ? partials : totals, x);
    dbias = new_result(dweight.shape(), x);
    const Array in[] = {dense(x, sizes), dense_or(1, weight, sizes, x), dense(back.grad(), sizes),
                        back.saved(2).array()};
    submit(kernels::norm_grad_kernel, {in, in + 1, in + 2, in + 3},
           {&dx.array(), &dweight.array(), &dbias.array()}, std::int64_t{0});
    if (partials[0] > 0) {
      dweight = sum_to(dweight, per_channel(sizes));
      dbias = sum_to(dbias, per_channel(sizes));
    }
  }
  back.give(0, dx);
  for (const int input : {1, 2}) {
    const Tensor& gradient = input == 1 ? dweight : dbias;
    if (!back.needs(input)) continue;
    back.give(input, gradient.shape() == back.shape(input) ? gradient
                                                           : gradient.reshape(back.shape(input)));
  }
}

}  // namespace

Tensor standardize(const Tensor& x, const Moments& moments, const Tensor& weight,
                   const Tensor& bias, double eps) {
  const Shape& stats = moments.shift.shape();
  const Array weights = per_group(weight, stats);
  const Array biases = per_group(bias, stats);
  const Tensor inverse = new_result(stats, x);
  const Array scale = Array::empty(stats, x.dtype(), x.device());
  const Array offset = Array::empty(stats, x.dtype(), x.device());
  Map terms(x.dtype());
  const auto inverse_value = terms.apply(
      Formula::Rsqrt, {terms.apply(Formula::Add, {terms.load(moments.variance), terms.load(eps)})});
  const auto scale_value =
      terms.apply(Formula::Mul, {inverse_value, terms.load(or_else(weights, 1))});
  terms.store(inverse.array(), inverse_value);
  terms.store(scale, scale_value);
  terms.store(offset,
              terms.apply(Formula::Normalize, {terms.load(0), terms.load(moments.shift),
                                               scale_value, terms.load(or_else(biases, 0))}));
  terms.launch();

  Tensor y = new_result(x.shape(), x);
  kernels::map(Formula::Normalize, x.dtype(), y.array(), {x.array(), moments.pivot, scale, offset});
  record(y, {x, weight, bias},
         {x, Keep(weight).only_for(0), Tensor(moments.shift), inverse, Tensor(moments.pivot)},
         [groups = Groups{stats, moments.count, moments.whole_batch}, eps](Backward& back) {
           if (context().grad_enabled) return derive_with_ops(back, back.saved(Pivot), groups, eps);
           derive_in_two_passes(back, groups);
         });
  return y;
}

Array get_statistic(const Array& statistics, int row) {
  return *statistics.slice(0, row, row + 1).try_reshape({statistics.shape()[1]});
}

StandardizedChannels standardize_channels(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                          double eps) {
  const Tensor y = new_result(x.shape(), x);
  const Tensor statistics = new_result({kernels::BatchStatistics::row_count, x.size(1)}, x);
  const Array absent;
  submit(kernels::batch_norm_kernel,
         {&x.array(), &array_or_absent(weight), &array_or_absent(bias), &absent, &absent},
         {&y.array(), &statistics.array()}, std::int64_t{0}, {eps});
  record(y, {x, weight, bias}, {x, Keep(weight).only_for(0), statistics},
         [eps](Backward& back) { derive_channels(back, eps); });
  return {y, statistics.array()};
}

Tensor scale_and_shift(Tensor x, const Tensor& weight, const Tensor& bias, const Shape& shape) {
  if (weight.defined()) x = x * weight.reshape(shape);
  return bias.defined() ? x + bias.reshape(shape) : x;
}

Tensor normalize_groups(const Tensor& x, const Shape& sizes, const Tensor& weight,
                        const Tensor& bias, double eps) {
  if (!kernels::supports_norm(x.array(), sizes)) {
    const Tensor grouped = x.reshape(sizes);
    const Tensor unit =
        x.numel() == 0
            ? grouped.clone()
            : standardize(grouped, moments_of(grouped, per_sample_and_group(sizes)), {}, {}, eps);
    return scale_and_shift(unit, weight, bias, per_channel(sizes)).reshape(x.shape());
  }
  const Tensor input = x.contiguous();
  Tensor y = new_result(x.shape(), x);
  const Tensor moments = new_result({sizes[0], sizes[1], kernels::norm_moments}, x);
  const Array in[] = {dense(input, sizes), dense_or(1, weight, sizes, x),
                      dense_or(0, bias, sizes, x)};
  submit(kernels::norm_kernel, {in, in + 1, in + 2}, {&y.array(), &moments.array()},
         std::int64_t{0}, {eps});
  record(y, {input, weight, bias}, {input, Keep(weight).only_for(0), moments},
         [sizes, eps](Backward& back) { derive_groups(back, sizes, eps); });
  return y;
}

}  // namespace spool
