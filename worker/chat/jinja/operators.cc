#include <algorithm>
#include <cmath>

#include "worker/chat/jinja/builtins.h"
#include "worker/chat/jinja/limits.h"
#include "worker/chat/jinja/print.h"

namespace octet::jinja {
namespace {

using Kind = Value::Kind;

bool Contains(const Value& whole, const Value& part) {
  if (whole.is_string()) return whole.text().Find(part.text().bytes()) != std::string::npos;
  if (whole.is_dict()) return whole.Find(part) != nullptr;
  const Value list = whole.AsList();
  return std::ranges::any_of(list.items(), [&](const Value& item) { return Equal(item, part); });
}

int64_t IntegerOperator(const std::string& name, int64_t a, int64_t b) {
  int64_t result = 0;
  bool overflows = false;
  if (name == "+") {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (name == "-") {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (name == "*") {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (b == -1) {
    overflows = name == "//" && __builtin_sub_overflow(0, a, &result);
  } else {
    // Python rounds down.
    const bool adjust = a % b != 0 && (a < 0) != (b < 0);
    result = name == "//" ? a / b - adjust : a % b + (adjust ? b : 0);
  }
  if (overflows) Fail("a number is too large");
  return result;
}

Value NumberOperator(const std::string& name, const Value& left, const Value& right) {
  const double a = left.number();
  const double b = right.number();
  if (b == 0 && (name[0] == '/' || name == "%")) Fail("division by zero");
  if (name != "/" && left.is_integer() && right.is_integer()) {
    return Value::Integer(IntegerOperator(name, left.integer(), right.integer()));
  }
  if (name == "//" || name == "%") Fail("`", name, "` on fractions is not supported");
  const double result = name == "+" ? a + b : name == "-" ? a - b : name == "*" ? a * b : a / b;
  if (!std::isfinite(result)) Fail("a number is too large");
  return Value::Float(result);
}

Value Concatenate(const Value& left, const Value& right) {
  if (left.is_list()) {
    Value::Items items = left.items();
    items.insert(items.end(), right.items().begin(), right.items().end());
    return Value::List(std::move(items), left.kind());
  }
  Text text = ToText(left);
  text.Append(right.text());
  return Value::String(std::move(text));
}

Value Repeat(const Text& text, int64_t times) {
  Text result;
  for (int64_t i = 0; i < times && text.size() > 0; ++i) {
    Budget::Spend(4);
    result.Append(text);
  }
  return Value::String(std::move(result));
}

Value LoopAttribute(const Value& loop, std::string_view name) {
  const int64_t index = loop.integer();
  const int64_t length = std::ssize(loop.items());
  if (name == "index0" || name == "index") return Value::Integer(index + (name == "index"));
  if (name == "first") return Value::Bool(index == 0);
  if (name == "last") return Value::Bool(index + 1 == length);
  if (name == "length") return Value::Integer(length);
  if (name == "revindex") return Value::Integer(length - index);
  if (name == "revindex0") return Value::Integer(length - index - 1);
  if (name == "previtem") return index > 0 ? loop.items()[index - 1] : Value::Undefined(name);
  if (name == "nextitem") {
    return index + 1 < length ? loop.items()[index + 1] : Value::Undefined(name);
  }
  Fail("`loop.", std::string(name), "` is not supported");
}

}  // namespace

Value ApplyOperator(const std::string& name, const Value& left, const Value& right) {
  if (name == "==" || name == "!=") return Value::Bool(Equal(left, right) == (name == "=="));
  if (name == "in" || name == "not in") return Value::Bool(Contains(right, left) == (name == "in"));
  if (name == "<" || name == ">=") return Value::Bool(Less(left, right) == (name == "<"));
  if (name == ">" || name == "<=") return Value::Bool(Less(right, left) == (name == ">"));
  if (name == "~") return Concatenate(Value::String(ToText(left)), Value::String(ToText(right)));
  if (name == "**") Fail("the operator `**` is not supported");
  if (left.is_number() && right.is_number()) return NumberOperator(name, left, right);
  if (name == "+" && left.kind() == right.kind() && (left.is_string() || left.is_list())) {
    return Concatenate(left, right);
  }
  if (name == "*" && left.is_string()) return Repeat(left.text(), right.integer());
  if (name == "*" && right.is_string()) return Repeat(right.text(), left.integer());
  Fail("`", name, "` is not supported between ", left.Describe(), " and ", right.Describe());
}

Value GetAttribute(const Value& object, std::string_view name) {
  if (object.is(Kind::kUndefined)) {
    Fail("cannot take `", std::string(name), "` of ", object.Describe());
  }
  if (object.is(Kind::kLoop)) return LoopAttribute(object, name);
  const Value* item = object.is_dict() || object.is(Kind::kNamespace) ? object.Find(name) : nullptr;
  return item != nullptr ? *item : Value::Undefined(name);
}

Value GetItem(const Value& object, const Value& key) {
  if (key.is_string()) return GetAttribute(object, key.text().bytes());
  if (object.is(Kind::kUndefined)) Fail("cannot take an item of ", object.Describe());
  if (object.is_dict()) {
    const Value* item = object.Find(key);
    return item != nullptr ? *item : Value();
  }
  if (!key.is_integer() || !(object.is_list() || object.is_string())) return {};
  const Value list = object.AsList();
  const int64_t size = std::ssize(list.items());
  const int64_t index = key.integer() + (key.integer() < 0 ? size : 0);
  return index >= 0 && index < size ? list.items()[index] : Value();
}

Value GetSlice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.is_list() && !object.is_string()) Fail("cannot slice ", object.Describe());
  // Where the characters begin, and the end: a list of them would cost far more.
  std::vector<size_t> starts;
  if (object.is_string()) {
    const std::string_view bytes = object.text().bytes();
    Budget::Spend(sizeof(size_t) * bytes.size());
    for (size_t at = 0; at <= bytes.size(); ++at) {
      if (at == bytes.size() || (bytes[at] & 0xc0) != 0x80) starts.push_back(at);
    }
  }
  const int64_t size = object.is_string() ? std::ssize(starts) - 1 : std::ssize(object.items());
  const int64_t stride = step.is(Kind::kNone) ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) Fail("a slice cannot have a step of zero");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const auto bound = [&](const Value& given, bool at_front) {
    if (given.is(Kind::kNone)) return at_front ? lowest : lowest + size;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), lowest, lowest + size);
  };
  const int64_t end = bound(stop, stride < 0);
  Text text;
  Value::Items items;
  for (int64_t i = bound(start, stride > 0); stride > 0 ? i < end : i > end; i += stride) {
    if (object.is_string()) {
      text.Append(object.text(), starts[i], starts[i + 1]);
    } else {
      items.push_back(object.items()[i]);
    }
  }
  if (object.is_string()) return Value::String(std::move(text));
  return Value::List(std::move(items), object.kind());
}

Value MakeDict(const Value::Items& keys_and_items) {
  Value::Items keys;
  Value::Items items;
  for (size_t i = 0; i + 1 < keys_and_items.size(); i += 2) {
    const Value& key = keys_and_items[i];
    const auto old = std::ranges::find_if(keys, [&](const Value& own) { return Equal(own, key); });
    if (old != keys.end()) {
      items[old - keys.begin()] = keys_and_items[i + 1];
    } else {
      keys.push_back(key);
      items.push_back(keys_and_items[i + 1]);
    }
  }
  return Value::Dict(std::move(keys), std::move(items));
}

}  // namespace octet::jinja
