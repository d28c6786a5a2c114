#pragma once

#include <cstddef>
#include <string>

#include "absl/strings/str_cat.h"

// Inside this folder a fault unwinds as an Error. Template and ParseJson turn it into a status.
namespace octet::jinja {

struct Error {
  std::string message;
  // In the template; 0 until it is known.
  int line = 0;
};

template <typename... Parts>
[[noreturn]] void Fail(const Parts&... parts) {
  throw Error{absl::StrCat(parts...)};
}

// Of a syntax tree, of a value, and of evaluation through macros.
inline constexpr int kMaxDepth = 200;

// What one step costs, and one item that is made or visited. A byte of text costs 1.
inline constexpr size_t kStepCost = 32;

// While it lives, bounds the work of its thread. Nothing is paid back, so one number bounds both
// time and memory.
class Budget {
 public:
  explicit Budget(size_t units) : left_(units) { current_ = this; }
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget() { current_ = nullptr; }

  // Comes before the work that it pays for. Free where there is no budget.
  static void Spend(size_t units) {
    if (current_ == nullptr) return;
    if (units > current_->left_) Fail("the template takes too much time or memory");
    current_->left_ -= units;
  }

 private:
  static inline thread_local Budget* current_ = nullptr;
  size_t left_;
};

}  // namespace octet::jinja
