#include "worker/chat/jinja/template.h"

#include "worker/chat/jinja/interpreter.h"
#include "worker/chat/jinja/limits.h"
#include "worker/tokenizer/unicode.h"

namespace octet::jinja {
namespace {

constexpr size_t kMaxSourceBytes = 1 << 19;
constexpr size_t kBaseBudget = 1 << 25;
constexpr size_t kBudgetPerByte = 64;

size_t SizeOf(const Value& value) {
  size_t size = kStepCost;
  if (value.is_string()) size += value.text().size();
  if (value.is_list() || value.is_dict()) {
    for (const Value& item : value.items()) size += SizeOf(item);
  }
  return size;
}

absl::Status StatusOf(const Error& error) {
  return absl::InvalidArgumentError(absl::StrCat("line ", error.line, ": ", error.message));
}

}  // namespace

absl::StatusOr<Template> Template::Parse(std::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    return absl::InvalidArgumentError("the template is over 512 KiB long");
  }
  if (ValidUtf8Length(source) < source.size()) {
    return absl::InvalidArgumentError("the template is not UTF-8; save it as that");
  }
  try {
    return Template(std::make_shared<Node>(jinja::Parse(source)));
  } catch (const Error& error) {
    return StatusOf(error);
  }
}

absl::StatusOr<Rendering> Template::Render(const Value& variables) const {
  try {
    const Budget budget(kBaseBudget + kBudgetPerByte * SizeOf(variables));
    return Interpret(*root_, variables);
  } catch (const Error& error) {
    return StatusOf(error);
  }
}

}  // namespace octet::jinja
