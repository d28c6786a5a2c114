#pragma once

#include <algorithm>
#include <numeric>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "octet/v1/job_spec.pb.h"

namespace octet {

// What a job's number of ranks must be a multiple of, for the splits that its spec names.
inline int RankMultiple(const v1::ShardingSpec& sharding) {
  const auto size = [](int named) { return std::max(named, 1); };
  return size(sharding.pipeline()) *
         std::lcm(size(sharding.tensor()) * size(sharding.context()), size(sharding.expert()));
}

// `field` is what gives the number.
inline absl::Status CheckRankMultiple(const v1::ShardingSpec& sharding, const char* field,
                                      int ranks) {
  if (ranks % RankMultiple(sharding) == 0) return absl::OkStatus();
  std::string named;
  for (const auto& [name, size] : {std::pair("tensor", sharding.tensor()),
                                   {"pipeline", sharding.pipeline()},
                                   {"context", sharding.context()},
                                   {"expert", sharding.expert()}}) {
    if (size > 1)
      absl::StrAppend(&named, named.empty() ? "" : " and ", "sharding.", name, " ", size);
  }
  return absl::InvalidArgumentError(absl::StrCat(field, " is ", ranks, ", but with ", named,
                                                 " it must be a multiple of ",
                                                 RankMultiple(sharding), "; change either"));
}

}  // namespace octet
