#pragma once

#include <cstdint>
#include <vector>

#include "worker/data/dataset.h"

namespace octet {

using Ids = std::vector<int32_t>;
using Rows = std::vector<Ids>;

// The ids or the labels of every sample.
inline Rows RowsOf(const Dataset& dataset, bool want_labels) {
  Rows rows;
  for (int64_t sample = 0; sample < dataset.size(); ++sample) {
    Ids ids(dataset.Length(sample));
    Ids labels(ids.size());
    dataset.Read(sample, ids, labels);
    rows.push_back(want_labels ? labels : ids);
  }
  return rows;
}

inline Rows IdsOf(const Dataset& dataset) { return RowsOf(dataset, false); }
inline Rows LabelsOf(const Dataset& dataset) { return RowsOf(dataset, true); }

}  // namespace octet
