#include "server/preemption.h"

#include <algorithm>
#include <climits>
#include <tuple>

#include "common/task.h"
#include "server/recovery.h"

namespace octet::server {

std::map<SlotKind, std::vector<Tenant>> FindTenants(const State& state) {
  std::map<SlotKind, std::vector<Tenant>> pools;
  for (const int64_t number : state.jobs.started()) {
    const v1::JobRecord& record = state.jobs.at(number);
    const v1::Job& job = record.job();
    Tenant tenant{.number = number,
                  .priority = job.spec().resources().priority(),
                  .ending = IsEnding(record)};
    if (!TakesSlots(job.task()) || (!tenant.ending && !WhyCannotSave(state, record).empty()))
      continue;
    // These will not want their slots back.
    if (record.cancelling() || record.interruption() == v1::INTERRUPTION_PAUSE) {
      tenant.priority = INT_MIN;
    }
    tenant.slots = static_cast<int>(std::ranges::count_if(
        job.placements(), [&](const auto& slot) { return state.nodes.at(slot.node()).open(); }));
    if (tenant.slots > 0) pools[KindOf(state, job.placements(0))].push_back(tenant);
  }
  for (auto& [kind, tenants] : pools) {
    std::ranges::sort(tenants, {}, [](const Tenant& tenant) {
      return std::tuple(!tenant.ending, tenant.priority, -tenant.number);
    });
  }
  return pools;
}

std::vector<Tenant> Evict(std::vector<Tenant>& tenants, int priority, int needed) {
  std::vector<Tenant> chosen;
  for (auto next = tenants.begin(); next != tenants.end() && needed > 0; ++next) {
    if (next->priority >= priority) continue;
    chosen.push_back(*next);
    needed -= next->slots;
  }
  if (needed > 0) return {};
  // A large one at the end may spare some before it.
  for (auto index = std::ssize(chosen) - 1; index >= 0; --index) {
    if (needed + chosen[index].slots > 0) continue;
    needed += chosen[index].slots;
    chosen.erase(chosen.begin() + index);
  }
  std::erase_if(tenants, [&](const Tenant& tenant) {
    return std::ranges::count(chosen, tenant.number, &Tenant::number) > 0;
  });
  return chosen;
}

}  // namespace octet::server
