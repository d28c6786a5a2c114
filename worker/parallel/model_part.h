#pragma once

#include <vector>

#include "common/status.h"
#include "worker/graph/graph.h"
#include "worker/graph/slice.h"

namespace octet {

// How the members of a tensor or expert group share a parameter.
struct ParameterSplit {
  // kData: each has all of it.
  Dimension dimension = Dimension::kData;
  // By member.
  std::vector<Slice> slices;
};

// A model as the ranks with one place in their tensor, context and expert groups run it.
struct ModelPart {
  // The forward pass in runs of layers. Of P stages, chunk i is on stage i % P.
  std::vector<OpList> chunks;
  // Backward goes no further than this one.
  int first_trained_chunk = 0;
  // Of the activation that one chunk passes to the next.
  int64_t boundary_width = 0;
  // By ParameterId: its split, and the stages that use it, in their order.
  std::vector<ParameterSplit> splits;
  std::vector<std::vector<int>> stages;
  // The tokens whose rows of the embedding and the head these ranks have.
  Range vocabulary;
};

// Rewrites a model's forward pass for the ranks at `place`, of which the data and the pipeline
// dimensions do not count. The stages are balanced for samples of `sample_length` tokens. What
// cannot be split is refused by name, for all places alike.
absl::StatusOr<ModelPart> SplitModel(const Graph& graph, const Parallelism& parallelism,
                                     const ByDimension<int>& place = {}, int sample_length = 1);

}  // namespace octet
