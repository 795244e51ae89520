// Views, joins and indexing.

#include <algorithm>

#include "autograd/op_record.h"

namespace spool::test {
namespace {

// An op that only moves elements: `source` says where each comes from.
Sample moves(Dense input, const Shape& result, std::function<Tensor(In)> op,
             const std::function<Position(Position)>& source) {
  return {{std::move(input)}, std::move(op), [=](Ref x) {
            return generate(result, [&](At at) { return x[0][source(at)]; });
          }};
}

Position inserted(Position at, int axis, Int value) {
  at.insert(axis, value);
  return at;
}

Position erased(Position at, int axis) {
  at.erase(axis);
  return at;
}

}  // namespace

OP_RECORD("reshape, flatten, squeeze and unsqueeze") {
  const Shape shape = draw.shape();
  Shape result;
  for (const Int axis : draw.permutation(shape.rank())) result.push_back(shape[axis]);
  const bool flat = draw.coin();
  return {
      {draw.reals(shape)},
      [=](In x) {
        return (flat ? x[0].flatten() : x[0].unsqueeze(-1).squeeze(-1).squeeze()).reshape(result);
      },
      [=](Ref x) { return reshaped(x[0], result); }};
}

OP_RECORD("transpose") {
  const Shape shape = draw.shape(1);
  const int a = draw.axis(shape);
  const int b = draw.axis(shape);
  const auto swapped = [=](At at) { return with(with(at, a, at[b]), b, at[a]); };
  return moves(
      draw.reals(shape), swapped(shape), [=](In x) { return x[0].transpose(a, b - shape.rank()); },
      swapped);
}

OP_RECORD("permute") {
  const Shape shape = draw.shape();
  const Shape order = draw.permutation(shape.rank());
  Shape result;
  for (const Int axis : order) result.push_back(shape[axis]);
  return moves(
      draw.reals(shape), result, [=](In x) { return x[0].permute(order); },
      [=](At at) {
        Position source = at;
        for (int axis = 0; axis < at.rank(); ++axis) source[order[axis]] = at[axis];
        return source;
      });
}

OP_RECORD("expand") {
  const Shape shape = draw.shape();
  return moves(
      draw.reals(draw.smaller(shape)), shape, [=](In x) { return x[0].expand(shape); },
      [](At at) { return at; });
}

OP_RECORD("slice") {
  const Shape shape = draw.shape(1);
  const int axis = draw.axis(shape);
  const Int start = draw.between(0, shape[axis] / 2);
  const Int stop = draw.between(start, shape[axis] + 2);
  const Int step = draw.between(1, 3);
  const Int count = (std::min(stop, shape[axis]) - start + step - 1) / step;
  return moves(
      draw.reals(shape), with(shape, axis, count),
      [=](In x) { return x[0].slice(axis, start - shape[axis], stop, step); },
      [=](At at) { return with(at, axis, start + at[axis] * step); });
}

OP_RECORD("select") {
  const Shape shape = draw.nonempty_shape(1);
  const int axis = draw.axis(shape);
  const Int index = draw.between(0, shape[axis] - 1);
  return moves(
      draw.reals(shape), erased(shape, axis), [=](In x) { return x[0].select(axis, index); },
      [=](At at) { return inserted(at, axis, index); });
}

OP_RECORD("split") {
  const Shape shape = draw.nonempty_shape(1);
  const int axis = draw.axis(shape);
  const Int size = draw.between(1, 3);
  const Int piece = draw.between(0, (shape[axis] - 1) / size);
  return moves(
      draw.reals(shape), with(shape, axis, std::min(size, shape[axis] - piece * size)),
      [=](In x) { return x[0].split(size, axis).at(piece); },
      [=](At at) { return with(at, axis, at[axis] + piece * size); });
}

OP_RECORD("a write through a view") {
  const Shape shape = draw.nonempty_shape(1);
  const int axis = draw.axis(shape);
  return {{draw.reals(shape), draw.reals(with(shape, axis, 1))},
          [=](In x) {
            const Tensor y = x[0].clone();
            const Tensor earlier_view = y.transpose(0, -1);
            y.slice(axis, 0, shape[axis], 2).mul_(x[1]);
            return earlier_view.transpose(0, -1);
          },
          [=](Ref x) {
            return generate(shape, [&](At at) { return x[0][at] * (at[axis] % 2 ? 1 : x[1][at]); });
          }};
}

OP_RECORD("cat") {
  const Shape shape = draw.shape(1);
  const int axis = draw.axis(shape);
  const Int more = draw.between(0, 3);
  return {{draw.reals(shape), draw.reals(with(shape, axis, more))},
          [=](In x) { return cat({x[0], x[1], x[0]}, axis); },
          [=](Ref x) {
            return generate(with(shape, axis, 2 * shape[axis] + more), [&](At at) {
              const Int index = at[axis] % (shape[axis] + more);
              return index < shape[axis] ? x[0][with(at, axis, index)]
                                         : x[1][with(at, axis, index - shape[axis])];
            });
          }};
}

OP_RECORD("stack") {
  const Shape shape = draw.shape();
  const int axis = static_cast<int>(draw.between(0, shape.rank()));
  return {{draw.reals(shape), draw.reals(shape)},
          [=](In x) { return stack(x, axis); },
          [=](Ref x) {
            return generate(inserted(shape, axis, 2),
                            [&](At at) { return x[at[axis]][erased(at, axis)]; });
          }};
}

OP_RECORD("pad") {
  const Shape shape = draw.shape(1);
  Shape result = shape;
  Shape before = Shape::filled(shape.rank(), 0);
  std::vector<Int> amounts;
  for (int axis = shape.rank() - 1; axis >= 0 && (amounts.empty() || draw.coin()); --axis) {
    before[axis] = draw.between(-2, 2);
    amounts.push_back(before[axis]);
    amounts.push_back(std::max(draw.between(-2, 2), -shape[axis] - before[axis]));
    result[axis] += before[axis] + amounts.back();
  }
  return {{draw.reals(shape)},
          [=](In x) { return pad(x[0], amounts, 0.5); },
          [=](Ref x) {
            return generate(result, [&](Position at) {
              for (int axis = 0; axis < at.rank(); ++axis) {
                at[axis] -= before[axis];
                if (at[axis] < 0 || at[axis] >= shape[axis]) return 0.5;
              }
              return x[0][at];
            });
          }};
}

OP_RECORD("split_with_sizes and chunk") {
  const Shape shape = draw.nonempty_shape(1);
  const int axis = draw.axis(shape);
  const Int skipped = draw.between(0, shape[axis] - 1);
  const Int rest = shape[axis] - skipped;
  return moves(
      draw.reals(shape), with(shape, axis, (rest + 2) / 3),
      [=](In x) { return x[0].split_with_sizes({skipped, 0, rest}, axis)[2].chunk(3, axis)[0]; },
      [=](At at) { return with(at, axis, at[axis] + skipped); });
}

OP_RECORD("pad from the tensor's own values") {
  const Shape shape = draw.nonempty_shape(2);
  const auto mode = static_cast<PadMode>(draw.between(0, 2));
  Shape result = shape;
  Shape before = Shape::filled(shape.rank(), 0);
  std::vector<Int> amounts;
  for (const int axis : {shape.rank() - 1, shape.rank() - 2}) {
    const Int most = mode == PadMode::Replicate ? 3 : shape[axis] - (mode == PadMode::Reflect);
    amounts.push_back(before[axis] = draw.between(0, most));
    amounts.push_back(draw.between(0, most));
    result[axis] += before[axis] + amounts.back();
  }
  return moves(
      draw.reals(shape), result, [=](In x) { return pad(x[0], amounts, mode); },
      [=](Position at) {
        for (int axis = 0; axis < at.rank(); ++axis) {
          const Int index = at[axis] - before[axis];
          const Int last = shape[axis] - 1;
          at[axis] = mode == PadMode::Reflect     ? last - std::abs(last - std::abs(index))
                     : mode == PadMode::Replicate ? std::clamp<Int>(index, 0, last)
                                                  : (index + shape[axis]) % shape[axis];
        }
        return at;
      });
}

OP_RECORD("repeat") {
  const Shape shape = draw.shape(0, 3);
  Shape counts = {draw.between(1, 2)};
  Shape result = counts;
  for (const Int size : shape) {
    counts.push_back(draw.size_or_zero(2));
    result.push_back(size * counts.back());
  }
  return moves(
      draw.reals(shape), result, [=](In x) { return repeat(x[0], counts); },
      [=](Position at) {
        for (int axis = 0; axis < shape.rank(); ++axis) at[axis + 1] %= shape[axis];
        return at;
      });
}

OP_RECORD("roll") {
  const Shape shape = draw.shape(1);
  const int axis = draw.axis(shape);
  const Int shift = draw.between(-9, 9);
  return moves(
      draw.reals(shape), shape, [=](In x) { return roll(x[0], shift, axis); },
      [=](At at) { return with(at, axis, (at[axis] - shift + 9 * shape[axis]) % shape[axis]); });
}

OP_RECORD("tril and triu") {
  const Shape shape = draw.shape(2);
  const Int diagonal = draw.between(-2, 2);
  return {{draw.reals(shape)},
          [=](In x) { return tril(x[0], diagonal) + triu(x[0], diagonal) * 2; },
          [=](Ref x) {
            return generate(shape, [&](At at) {
              const Int above = at.back() - at[at.rank() - 2];
              return x[0][at] * ((above <= diagonal) + (above >= diagonal) * 2);
            });
          }};
}

OP_RECORD("gather") {
  const Shape shape = draw.nonempty_shape(1);
  const int axis = draw.axis(shape);
  Shape result = shape;
  for (Int& size : result) size = draw.between(1, size);
  result[axis] = draw.size_or_zero(6);
  return {{draw.reals(shape), draw.indices(result, shape[axis])},
          [=](In x) { return gather(x[0], axis, x[1]); },
          [=](Ref x) {
            return generate(result, [&](At at) { return x[0][with(at, axis, x[1][at])]; });
          }};
}

OP_RECORD("scatter_add") {
  const Shape shape = draw.nonempty_shape(1);
  const int axis = draw.axis(shape);
  Shape index = shape;
  for (Int& size : index) size = draw.between(1, size);
  index[axis] = draw.size_or_zero(6);
  return {{draw.reals(shape), draw.indices(index, shape[axis]),
           draw.reals(with(index, 0, index[0] + draw.between(0, 1)))},
          [=](In x) { return scatter_add(x[0], axis, x[1], x[2]); },
          [=](Ref x) {
            Dense sums = x[0];
            for_each_position(index, [&](At at) { sums[with(at, axis, x[1][at])] += x[2][at]; });
            return sums;
          }};
}

OP_RECORD("index_select") {
  const Shape shape = draw.nonempty_shape(1);
  const int axis = draw.axis(shape);
  const Int count = draw.size_or_zero(6);
  return {{draw.reals(shape), draw.indices({count}, shape[axis])},
          [=](In x) { return index_select(x[0], axis, x[1]); },
          [=](Ref x) {
            return generate(with(shape, axis, count),
                            [&](At at) { return x[0][with(at, axis, x[1][{at[axis]}])]; });
          }};
}

OP_RECORD("embedding and one_hot") {
  const Shape shape = draw.shape(0, 2);
  const Int rows = draw.between(1, 6);
  return {{draw.indices(shape, rows), draw.reals({rows, rows})},
          [=](In x) { return embedding(x[0], x[1]) + one_hot(x[0], rows); },
          [=](Ref x) {
            return generate(inserted(shape, shape.rank(), rows), [&](At at) {
              const Int row = x[0][erased(at, shape.rank())];
              return x[1][{row, at.back()}] + (row == at.back());
            });
          }};
}

OP_RECORD("masked_select") {
  const Shape shape = draw.shape();
  return {{draw.reals(shape), draw.flags(draw.smaller(shape))},
          [](In x) { return masked_select(x[0], x[1]); },
          [=](Ref x) {
            Dense chosen;
            for_each_position(shape, [&](At at) {
              if (x[1][at] != 0) chosen.values.push_back(x[0][at]);
            });
            return reshaped(chosen, {std::ssize(chosen.values)});
          }};
}

OP_RECORD("nonzero") {
  const Shape shape = draw.shape(1);
  return {{draw.indices(shape, 3)},
          [](In x) { return nonzero(x[0]); },
          [=](Ref x) {
            Dense found;
            for_each_position(shape, [&](At at) {
              if (x[0][at] != 0) found.values.insert(found.values.end(), at.begin(), at.end());
            });
            const Int count = std::ssize(found.values) / shape.rank();
            return typed(reshaped(found, {count, shape.rank()}), DType::Int64);
          }};
}

TEST_ON_EACH_DEVICE("a bad index throws at the next read, and the device stays usable") {
  const Tensor x = ones({3}, {.device = device});
  const Tensor index = tensor<Int>({0, 3}, {.device = device});
  CHECK_ERROR(ValueError, index_select(x, 0, index).to_vector<float>(), "index 3", "size 3",
              "index_select");
  CHECK_ERROR(ValueError, one_hot(index, 2).to_vector<float>(), "index 3", "one_hot");
  CHECK(near(x + 1, {2, 2, 2}));
}

TEST_CASE("views and indexing refuse bad input") {
  const Tensor x = ones({2, 3});
  CHECK_ERROR(ShapeError, x.reshape({4, -1}), "[4, -1]", "6 elements");
  CHECK_ERROR(ShapeError, x.reshape({-1, -1}), "one -1");
  CHECK_ERROR(ShapeError, x.reshape({-2, -3}), "negative");
  CHECK_ERROR(ShapeError, ones({0}).reshape({0, -1}), "any size");
  CHECK_ERROR(ShapeError, x.flatten(1, 0), "after its end");
  CHECK_ERROR(ShapeError, x.transpose(0, 2), "axis 2");
  CHECK_ERROR(ShapeError, x.permute({0, 0}), "each of the 2 axes once");
  CHECK_ERROR(ShapeError, x.permute({0}), "each of the 2 axes once");
  CHECK_ERROR(ShapeError, x.expand({2, 4}), "from [2, 3] to [2, 4]");
  CHECK_ERROR(ShapeError, x.select(1, 3), "index 3", "size 3");
  CHECK_ERROR(ShapeError, ones({}).slice(0, 0, 1), "an axis");
  CHECK_ERROR(ShapeError, ones(Shape::filled(8, 1)).unsqueeze(0), "at most 8");
  CHECK_ERROR(ValueError, x.slice(0, 0, 2, 0), "step of at least 1");
  CHECK_ERROR(ValueError, x.split(0), "size of at least 1");
  CHECK_ERROR(ShapeError, x.split_with_sizes({1, 1}, 1), "add up to 2", "has 3");
  CHECK_ERROR(ValueError, pad(x, {3, 0}, PadMode::Reflect), "amounts from 0 to 2, not 3");
  CHECK_ERROR(ShapeError, repeat(x, {2}), "a count for each of 2 axes");
  CHECK_ERROR(ShapeError, tril(ones({3})), "two axes");
  CHECK_ERROR(ValueError, cat({}), "at least one");
  CHECK_ERROR(ShapeError, cat({x, x, ones({2, 4})}), "tensor 2, [2, 4]", "every axis but 0");
  CHECK_ERROR(ShapeError, stack({x, ones({3, 3})}), "one shape");
  CHECK_ERROR(ShapeError, pad(x, {1}), "pair");
  CHECK_ERROR(ShapeError, pad(x, {-2, -2}), "cuts more");
  CHECK_ERROR(DTypeError, gather(x, 0, x), "index as int64");
  CHECK_ERROR(ShapeError, gather(x, 0, arange(2)), "same number of axes");
  CHECK_ERROR(ShapeError, index_select(ones({0}), 0, arange(1)), "empty");
  CHECK_ERROR(ShapeError, scatter_add(x, 0, arange(2).unsqueeze(1), ones({1, 1})), "a source");
}

}  // namespace spool::test
