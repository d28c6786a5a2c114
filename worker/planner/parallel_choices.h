#pragma once

#include <vector>

#include "worker/graph/parallelism.h"
#include "worker/planner/request.h"

namespace octet {

// What the spec names, with 1 for all that it leaves to `auto`.
Parallelism LeastParallelism(const v1::JobSpec& spec);
// Whether `auto` has split the model beyond that.
bool IsFurtherSplit(const Parallelism& parallelism, const v1::JobSpec& spec);
void RecordParallelism(const Parallelism& parallelism, v1::JobSpec& spec);

// The least split, with each number of chunks that the spec allows.
std::vector<Parallelism> LeastChoices(const v1::JobSpec& spec, const PlanRequest& request);

struct RoughChoice {
  Parallelism parallelism;
  // A quick estimate of a step, which leaves out what would make it slower for want of memory.
  double seconds = 0;
};

// The others that the spec, the ranks and the model allow, the most promising first. Their tensor
// groups lie within nodes.
std::vector<RoughChoice> FurtherChoices(const v1::JobSpec& spec, const PlanRequest& request);

}  // namespace octet
