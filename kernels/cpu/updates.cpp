#include "cpu/updates.h"

#include <algorithm>

#include "cpu/map.h"
#include "cpu/workers.h"
#include "spool/kernels/map_layout.h"
#include "spool/runtime.h"
#include "src/joined.h"

namespace spool::cpu {
namespace {

class Updates {
 public:
  explicit Updates(const Launch& joined) : loads_(get_num_threads()) {
    Member next{};
    for (const Launch& map : kernels::members_of(joined)) {
      add(map, next);
      next.input += std::ssize(map.inputs);
      next.output += std::ssize(map.outputs);
      next.scalar += std::ssize(map.scalars);
    }
  }

  std::size_t workspace_bytes() const { return 0; }

  void run(const Arguments& arguments) const {
    parallel(parts_, [&](int part) {
      Arguments own = arguments;
      for (std::size_t index = 0; index < maps_.size(); ++index) {
        const Member& member = members_[index];
        const int own_part = part - member.first_part;
        if (own_part < 0 || own_part >= maps_[index].count) continue;
        own.inputs = arguments.inputs + member.input;
        own.outputs = arguments.outputs + member.output;
        own.scalars = arguments.scalars + member.scalar;
        maps_[index].run(own, own_part);
      }
    });
  }

 private:
  struct Member {
    Index input, output, scalar;
    int first_part;
  };

  // A map too small to cut goes whole to the part with the least work, or to the calling thread if
  // that has little more: its gradient is probably in that cache.
  void add(const Launch& map, Member member) {
    constexpr Index head_start = 4096;
    const int count = maps_.emplace_back(map).count;
    const auto idlest = std::ranges::min_element(loads_);
    if (count == 1 && *idlest + head_start < loads_[0]) {
      member.first_part = static_cast<int>(idlest - loads_.begin());
    }
    for (int part = member.first_part; part < member.first_part + count; ++part) {
      loads_[part] += map.outputs[0].shape.numel() / count;
    }
    parts_ = std::max(parts_, member.first_part + count);
    members_.push_back(member);
  }

  std::vector<MapParts> maps_;
  std::vector<Member> members_;
  std::vector<Index> loads_;
  int parts_ = 1;
};

constinit Kernel updates_kernel{.name = "updates", .implementations = {[](const Launch& launch) {
                                                     return routine_of(Updates(launch));
                                                   }}};

bool is_update(const Launch& launch) {
  return launch.kernel == &kernels::map_kernel && launch.guarded &&
         kernels::map_layout(launch).summed_outputs == 0;
}

Launch joined(std::span<const Launch> maps) {
  Launch all = kernels::begin_joined(updates_kernel, maps[0]);
  for (const Launch& map : maps.subspan(1)) kernels::add_member(all, map);
  return all;
}

}  // namespace

void join_updates(Graph& graph) {
  std::vector<Launch>& launches = graph.launches;
  std::vector<Index> last_read(graph.slots.size(), -1);
  std::vector<Index> last_written(graph.slots.size(), -1);
  Index kept = 0;
  for (Index first = 0, end = 0; first < std::ssize(launches); first = end) {
    const auto joins = [&](const Launch& map) {
      const auto written = [&](const Operand& operand) {
        return last_written[operand.slot] >= first;
      };
      const auto read = [&](const Operand& operand) { return last_read[operand.slot] >= first; };
      return is_update(map) && std::ranges::none_of(map.inputs, written) &&
             std::ranges::none_of(map.outputs, written) && std::ranges::none_of(map.outputs, read);
    };
    for (; end < std::ssize(launches) && joins(launches[end]); ++end) {
      for (const Operand& input : launches[end].inputs) last_read[input.slot] = first;
      for (const Operand& output : launches[end].outputs) last_written[output.slot] = first;
    }
    end = std::max(end, first + 1);
    if (end - first > 1) launches[first] = joined({&launches[first], &launches[end - 1] + 1});
    std::swap(launches[kept++], launches[first]);
  }
  launches.resize(kept);
}

}  // namespace spool::cpu
