#include "server/pools.h"

#include <algorithm>
#include <functional>

#include "common/task.h"

namespace octet::server {
namespace {

// Of a node's CPU slots, or of one of its GPUs.
SlotKind KindOf(const v1::Hello& node, const v1::Gpu* gpu) {
  return {.gpu = gpu != nullptr,
          .capability = gpu != nullptr ? gpu->compute_capability() : 0,
          .gpu_name = gpu != nullptr ? gpu->name() : "",
          .version = node.version(),
          .supports_recovery = node.supports_recovery(),
          .checks_spec = node.checks_spec(),
          .loopback = node.loopback()};
}

}  // namespace

SlotKind KindOf(const State& state, const v1::Placement& slot) {
  const v1::Hello& node = state.nodes.at(slot.node()).hello;
  if (!slot.has_gpu()) return KindOf(node, nullptr);
  const auto gpu = std::ranges::find(node.gpus(), slot.gpu(), &v1::Gpu::ordinal);
  // The worker may have come back without it.
  return KindOf(node, gpu == node.gpus().end() ? &v1::Gpu::default_instance() : &*gpu);
}

std::map<std::string, Vacancy> Vacancies(const State& state) {
  std::map<std::string, Vacancy> vacancies;
  for (const auto& [name, node] : state.nodes) {
    if (!node.open()) continue;
    Vacancy& vacancy = vacancies.emplace_hint(vacancies.end(), name, Vacancy())->second;
    vacancy.cpu_slots = node.hello.cpu_slots();
    vacancy.gpus.reserve(node.hello.gpus_size());
    for (const v1::Gpu& gpu : node.hello.gpus()) vacancy.gpus.push_back(gpu.ordinal());
  }
  for (const int64_t number : state.jobs.started()) {
    const v1::Job& job = state.jobs.at(number).job();
    if (!TakesSlots(job.task())) continue;
    auto found = vacancies.end();
    for (const v1::Placement& placement : job.placements()) {
      if (found == vacancies.end() || found->first != placement.node()) {
        found = vacancies.find(placement.node());
      }
      if (found == vacancies.end()) continue;
      if (placement.has_gpu()) {
        std::erase(found->second.gpus, placement.gpu());
      } else {
        --found->second.cpu_slots;
      }
    }
  }
  return vacancies;
}

std::map<SlotKind, Pool> FindPools(const State& state, absl::Time now) {
  std::map<std::string, Vacancy> vacancies = Vacancies(state);
  std::map<SlotKind, Pool> pools;
  for (const auto& [name, node] : state.nodes) {
    if (node.standing.drained || node.leaving || IsLost(state, node, now)) continue;
    const Vacancy& vacancy = vacancies[name];
    v1::Placement slot;
    slot.set_node(name);
    Pool* pool = node.hello.cpu_slots() > 0 ? &pools[KindOf(node.hello, nullptr)] : nullptr;
    const auto add = [&](bool is_free) {
      ++pool->slots;
      if (!is_free) return;
      ++pool->free_slots;
      pool->free[slot.node()].push_back(slot);
    };
    for (int index = 0; index < node.hello.cpu_slots(); ++index) add(index < vacancy.cpu_slots);
    const v1::Gpu* last = nullptr;
    for (const v1::Gpu& gpu : node.hello.gpus()) {
      if (last == nullptr || gpu.name() != last->name() ||
          gpu.compute_capability() != last->compute_capability()) {
        pool = &pools[KindOf(node.hello, &gpu)];
      }
      last = &gpu;
      slot.set_gpu(gpu.ordinal());
      add(std::ranges::count(vacancy.gpus, gpu.ordinal()) > 0);
    }
  }
  return pools;
}

Shares Pack(const Pool& pool, int ranks, int group) {
  int in_groups = 0;
  for (const auto& [name, slots] : pool.free) in_groups += std::ssize(slots) / group * group;
  if (in_groups < ranks) group = 1;
  ranks /= group;

  // Room for groups and name, the fullest node first.
  std::vector<std::pair<int, std::string>> nodes;
  nodes.reserve(pool.free.size());
  for (const auto& [name, slots] : pool.free) nodes.emplace_back(slots.size() / group, name);
  std::ranges::sort(nodes);

  // The roomiest nodes tell how many are needed. That many then slide towards the fuller end for
  // as long as each can take an even share.
  auto first = nodes.end();
  for (int room = 0; room < ranks;) room += (--first)->first;
  const int count = static_cast<int>(nodes.end() - first);
  while (first != nodes.begin() && (first - 1)->first * count >= ranks) --first;

  Shares shares;
  for (int left = count; left > 0; --left, ++first) {
    const int share = std::min(first->first, (ranks + left - 1) / left);
    shares[first->second] = share * group;
    ranks -= share;
  }
  return shares;
}

std::vector<v1::Placement> Take(Pool& pool, const Shares& shares) {
  std::vector<v1::Placement> taken;
  for (const auto& [node, share] : shares) {
    std::vector<v1::Placement>& slots = pool.free.at(node);
    taken.insert(taken.end(), slots.begin(), slots.begin() + share);
    slots.erase(slots.begin(), slots.begin() + share);
    pool.free_slots -= share;
    if (slots.empty()) pool.free.erase(node);
  }
  return taken;
}

}  // namespace octet::server
