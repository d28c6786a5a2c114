#pragma once

#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "common/status.h"

struct pcre2_real_code_8;

namespace octet {

// A regular expression as tokenizer.json writes them, compiled. Safe to share between threads.
class Pattern {
 public:
  static absl::StatusOr<Pattern> Compile(std::string_view expression);

  // Calls `visit(begin, end)` for each match in valid UTF-8 `text`, in order, until one fails.
  absl::Status ForEachMatch(std::string_view text,
                            absl::FunctionRef<absl::Status(size_t, size_t)> visit) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
  bool jit_ = false;
};

}  // namespace octet
