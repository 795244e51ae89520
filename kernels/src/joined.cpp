#include "src/joined.h"

#include <array>
#include <bit>

namespace spool::kernels {
namespace {

/// The attributes are these words for each member, followed by the member's own.
enum Header : std::uint8_t { KernelAddress, Inputs, Outputs, Scalars, Words, header_words };

}  // namespace

Launch begin_joined(const Kernel& kernel, const Launch& first) {
  Launch joined{.kernel = &kernel,
                .guarded = first.guarded,
                .products = first.products,
                .source = first.source};
  add_member(joined, first);
  return joined;
}

void add_member(Launch& joined, const Launch& member) {
  const auto append = [](auto& all, const auto& more) {
    all.insert(all.end(), more.begin(), more.end());
  };
  append(joined.attribute_words,
         std::array<std::int64_t, header_words>{
             std::bit_cast<std::int64_t>(member.kernel), std::ssize(member.inputs),
             std::ssize(member.outputs), std::ssize(member.scalars),
             std::ssize(member.attribute_words)});
  append(joined.attribute_words, member.attribute_words);
  append(joined.inputs, member.inputs);
  append(joined.outputs, member.outputs);
  append(joined.scalars, member.scalars);
}

std::vector<Launch> members_of(const Launch& joined) {
  const auto take = [](auto& next, std::int64_t count) {
    next += count;
    return std::vector(next - count, next);
  };
  auto input = joined.inputs.begin();
  auto output = joined.outputs.begin();
  auto scalar = joined.scalars.begin();
  std::vector<Launch> members;
  for (auto word = joined.attribute_words.begin(); word != joined.attribute_words.end();) {
    const auto header = word;
    word += header_words;
    members.push_back({.kernel = std::bit_cast<const Kernel*>(header[KernelAddress]),
                       .inputs = take(input, header[Inputs]),
                       .outputs = take(output, header[Outputs]),
                       .scalars = take(scalar, header[Scalars]),
                       .attribute_words = take(word, header[Words]),
                       .guarded = joined.guarded,
                       .products = joined.products,
                       .source = joined.source});
  }
  return members;
}

}  // namespace spool::kernels
