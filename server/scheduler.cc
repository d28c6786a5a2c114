#include "server/scheduler.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"

namespace octet::server {
namespace {

constexpr int kFp8Capability = 89;

// The slots that a job may take.
struct Demand {
  bool gpu = false;
  int min_capability = 0;

  bool operator==(const Demand&) const = default;
};

// Of the GPUs whose workers are not lost. Unset when there are none.
std::optional<int> BestCapability(const State& state, absl::Time now) {
  std::optional<int> best;
  for (const auto& [name, node] : state.nodes) {
    if (IsLost(state, node, now)) continue;
    for (const v1::Gpu& gpu : node.hello.gpus()) {
      best = std::max(best.value_or(0), gpu.compute_capability());
    }
  }
  return best;
}

Demand DemandOf(const v1::JobSpec& spec, std::optional<int> best_capability) {
  const std::string& device = spec.resources().device();
  if (device == "cpu" || (device != "cuda" && !best_capability)) return {};
  // Where no card has FP8, the job takes any, and its rank refuses that card by name.
  const bool fp8 = spec.precision().compute() == "fp8" && best_capability >= kFp8Capability;
  return {.gpu = true, .min_capability = fp8 ? kFp8Capability : 0};
}

bool Offers(const v1::Hello& node, const Demand& demand) {
  if (!demand.gpu) return node.cpu_slots() > 0;
  return std::ranges::any_of(node.gpus(), [&](const v1::Gpu& gpu) {
    return gpu.compute_capability() >= demand.min_capability;
  });
}

// Takes the first slot that fits, so that jobs gather on few nodes.
std::optional<v1::Placement> TakeSlot(const State& state, const Demand& demand,
                                      std::map<std::string, Vacancy>& vacancies) {
  v1::Placement placement;
  for (auto& [name, vacancy] : vacancies) {
    placement.set_node(name);
    if (!demand.gpu) {
      if (vacancy.cpu_slots <= 0) continue;
      --vacancy.cpu_slots;
      return placement;
    }
    for (const v1::Gpu& gpu : state.nodes.at(name).hello.gpus()) {
      if (gpu.compute_capability() >= demand.min_capability && vacancy.gpus.erase(gpu.ordinal())) {
        placement.set_gpu(gpu.ordinal());
        return placement;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

std::map<std::string, Vacancy> Vacancies(const State& state) {
  std::map<std::string, Vacancy> vacancies;
  for (const auto& [name, node] : state.nodes) {
    if (!node.up() || node.leaving || !node.stale.empty()) continue;
    Vacancy& vacancy = vacancies[name];
    vacancy.cpu_slots = node.hello.cpu_slots();
    for (const v1::Gpu& gpu : node.hello.gpus()) vacancy.gpus.insert(gpu.ordinal());
  }
  for (const int64_t number : state.jobs.started()) {
    for (const v1::Placement& placement : state.jobs.at(number).job().placements()) {
      const auto found = vacancies.find(placement.node());
      if (found == vacancies.end()) continue;
      if (placement.has_gpu()) {
        found->second.gpus.erase(placement.gpu());
      } else {
        --found->second.cpu_slots;
      }
    }
  }
  return vacancies;
}

std::vector<Assignment> Schedule(const State& state, absl::Time now) {
  std::vector<Assignment> assignments;
  if (state.jobs.queued().empty()) return assignments;
  std::map<std::string, Vacancy> vacancies = Vacancies(state);
  const std::optional<int> best_capability = BestCapability(state, now);
  std::vector<Demand> unmet;
  for (const int64_t number : state.jobs.queued()) {
    const Demand demand = DemandOf(state.jobs.at(number).job().spec(), best_capability);
    if (std::ranges::count(unmet, demand) > 0) continue;
    if (std::optional<v1::Placement> placement = TakeSlot(state, demand, vacancies)) {
      assignments.push_back({.job_number = number, .placement = *std::move(placement)});
    } else {
      unmet.push_back(demand);
    }
  }
  return assignments;
}

std::string WaitReason(const State& state, const v1::Job& job, absl::Time now) {
  const Demand demand = DemandOf(job.spec(), BestCapability(state, now));
  const char* slot = !demand.gpu ? "CPU slot" : demand.min_capability > 0 ? "GPU with FP8" : "GPU";
  const v1::Hello* absent = nullptr;
  const v1::Hello* unfit = nullptr;
  for (const auto& [name, node] : state.nodes) {
    if (!Offers(node.hello, demand)) {
      if (node.up() && unfit == nullptr) unfit = &node.hello;
    } else if (node.up() && !node.leaving) {
      return absl::StrCat("waiting for a free ", slot, ": every one is in use");
    } else if (!IsLost(state, node, now)) {
      absent = &node.hello;
    }
  }
  if (absent != nullptr) {
    return absl::StrCat("waiting for a ", slot, ": worker ", absent->name(), " is out of contact");
  }
  if (unfit == nullptr) return "waiting for a worker: none is connected; start octet-worker";
  return absl::StrCat("waiting for a ", slot, ": no worker has one (", unfit->name(), ": ",
                      demand.gpu ? unfit->gpu_problem() : "started with --cpu-slots 0", ")");
}

}  // namespace octet::server
