#include "autograd/common.h"
#include "spool/spool.h"
#include "support/term_sums.h"

namespace spool::test {

TEST_ON_EACH_DEVICE("an infinity in an edge tile of matmul reaches only its row or column") {
  manual_seed(1);
  const Shape sizes[] = {{1, 19, 5}, {5, 37, 3}, {3, 3, 70}, {53, 27, 61}, {67, 330, 2}};
  for (const Shape& size : sizes) {
    for (const bool is_transposed : {false, true}) {
      INFO(to_string(size), ", transposed ", is_transposed);
      const std::int64_t rows = size[0], depth = size[1], columns = size[2];
      const Tensor a = relu(randn({rows, depth}));
      const Tensor b = is_transposed ? randn({columns, depth}) : randn({depth, columns});
      a.flatten().select(0, -1).fill_(INFINITY);
      b.flatten().select(0, -1).fill_(-INFINITY);
      const auto orient = [&](const Tensor& x) { return is_transposed ? x.transpose(0, 1) : x; };
      const auto a_values = a.to_vector<double>(), b_values = orient(b).to_vector<double>();
      TermSums expected(rows * columns);
      for (std::int64_t index = 0; index < rows * columns; ++index) {
        for (std::int64_t term = 0; term < depth; ++term) {
          expected.add(index, a_values[index / columns * depth + term] *
                                  b_values[term * columns + index % columns]);
        }
      }
      CHECK(expected.check(matmul(a.to(device), orient(b.to(device))), 2e-6));
    }
  }
}

}  // namespace spool::test
