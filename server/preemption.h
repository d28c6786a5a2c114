#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "server/pools.h"

// Which started jobs give way to one of higher priority.
namespace octet::server {

// A started job whose slots could be had.
struct Tenant {
  int64_t number = 0;
  int priority = 0;
  // Those that another job could take after it.
  int slots = 0;
  // It has been told to end already, so it costs nothing.
  bool ending = false;
};

// By pool, in the order in which they give way: those that are ending, and then the lowest priority
// and the newest first. A job that cannot save is never among them.
std::map<SlotKind, std::vector<Tenant>> FindTenants(const State& state);

// Removes and returns tenants below that priority that together free `needed` slots, with none to
// spare. None at all if they cannot.
std::vector<Tenant> Evict(std::vector<Tenant>& tenants, int priority, int needed);

}  // namespace octet::server
