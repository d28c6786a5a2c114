#pragma once

#include <string>
#include <vector>

#include "worker/engine/layout.h"
#include "worker/planner/request.h"

// Tells what the planner has chosen.
namespace octet {

// Replaces each `auto` in the spec with the layout's choice.
void RecordLayout(const Layout& layout, v1::JobSpec& spec);

// For people: how the model is split, why, and what may surprise them.
std::string Describe(const Layout& layout);
std::string ExplainLayout(const Layout& layout, const v1::JobSpec& spec,
                          const PlanRequest& request);
std::vector<std::string> WarningsAbout(const Layout& layout, const v1::JobSpec& spec,
                                       const PlanRequest& request);

}  // namespace octet
