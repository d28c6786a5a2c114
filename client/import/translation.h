#pragma once

#include <map>
#include <string>
#include <vector>

#include "client/import/keys.h"
#include "common/status.h"

namespace octet::client {

// A job spec made from other tools' configs. Each of their keys is in a field's `source`, or in
// `remarks`, or both.
struct Translation {
  struct Field {
    // As JSON, which is YAML too.
    std::string value;
    // For a comment: the keys that it came from, or what to fill in.
    std::string source;
  };

  // By dotted name.
  std::map<std::string, Field> fields;
  // Lines for people: what is not needed, then what is not supported, then what to fill in.
  std::vector<std::string> remarks;
};

// `keys` is not empty.
absl::StatusOr<Translation> Translate(std::vector<ForeignKey> keys);

}  // namespace octet::client
