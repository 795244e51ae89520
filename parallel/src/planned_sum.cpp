#include "planned_sum.h"

#include <bit>

#include "host_sum.h"
#include "spool/queue.h"

namespace spool::parallel {
namespace {

void add_terms(const Arguments& arguments) {
  const Operand& own = arguments.launch->inputs[0];
  const std::int64_t count = own.shape.numel();
  auto* courier = std::bit_cast<Courier*>(arguments.scalars[0].to<std::intptr_t>());
  const Meeting meeting = courier->deliver(arguments.scalars[1].to<std::int64_t>(),
                                           {arguments.input<char>(0), count * size_of(own.dtype)});
  std::vector<const void*> terms;
  for (const Message& message : meeting) terms.push_back(message.text.data());
  add_up(own.dtype, count, terms, arguments.outputs[0]);
}

Routine prepare(const Launch& /*launch*/) { return {add_terms}; }

// The others wait for this rank's term even if it has no use for the sum itself, and the planner
// never drops a kernel that claims to check values.
constexpr Kernel planned_sum_kernel{
    .name = "all_reduce", .throw_fault = [](const Fault&) {}, .implementations = {prepare}};
static_assert(static_cast<int>(DeviceType::Cpu) == 0);

}  // namespace

bool fits_in_plan(const Array& values, int ranks) {
  constexpr std::size_t most_bytes = std::size_t{1} << 19;
  return values.numel() > 0 && values.numel() * size_of(values.dtype()) <= most_bytes / ranks;
}

Array queue_planned_sum(const Array& values, Courier& courier, std::int64_t number) {
  Array sum = Array::empty(values.shape(), values.dtype(), values.device());
  submit(planned_sum_kernel, {&values}, {&sum}, std::int64_t{0},
         {std::bit_cast<std::intptr_t>(&courier), number});
  return sum;
}

}  // namespace spool::parallel
