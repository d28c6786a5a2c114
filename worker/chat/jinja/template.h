#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "common/status.h"
#include "worker/chat/jinja/value.h"

namespace octet::jinja {

struct Node;

struct Rendering {
  // The bytes that one pass of an outermost loop wrote for a dict that has an origin.
  struct Pass {
    Origin origin;
    size_t begin;
    size_t end;
  };

  Text text;
  std::vector<Pass> passes;
};

// The part of Jinja that chat templates use, set up as transformers does. Anything else is refused
// by name. Messages start with the template's line. Safe to share between threads.
class Template {
 public:
  // `source` is any bytes.
  static absl::StatusOr<Template> Parse(std::string_view source);

  // `variables` is a dict. Time and memory are bounded by a constant plus a multiple of its size.
  absl::StatusOr<Rendering> Render(const Value& variables) const;

 private:
  explicit Template(std::shared_ptr<const Node> root) : root_(std::move(root)) {}

  std::shared_ptr<const Node> root_;
};

}  // namespace octet::jinja
