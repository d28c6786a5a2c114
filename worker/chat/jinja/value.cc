#include "worker/chat/jinja/value.h"

#include <algorithm>
#include <array>
#include <bit>

#include "worker/chat/jinja/limits.h"
#include "worker/tokenizer/unicode.h"

namespace octet::jinja {

struct Value::Collection {
  Items keys;
  Items items;
  int depth = 1;
  Origin origin = kFromTemplate;
};

Value Value::Undefined(std::string_view name) {
  Value value = String(name);
  value.kind_ = Kind::kUndefined;
  return value;
}

Value Value::None() { return Value(Kind::kNone); }

Value Value::Bool(bool value) {
  Value result(Kind::kBool);
  result.bits_ = value;
  return result;
}

Value Value::Integer(int64_t value) {
  Value result(Kind::kInteger);
  result.bits_ = value;
  return result;
}

Value Value::Float(double value) {
  Value result(Kind::kFloat);
  result.bits_ = std::bit_cast<int64_t>(value);
  return result;
}

Value Value::String(Text text) {
  Value result(Kind::kString);
  result.text_ = std::make_shared<Text>(std::move(text));
  return result;
}

Value Value::String(std::string_view bytes, Origin origin) { return String(Text(bytes, origin)); }

Value Value::List(Items items, Kind kind) {
  Value result = Dict({}, std::move(items));
  result.kind_ = kind;
  return result;
}

Value Value::Dict(Items keys, Items items, Origin origin) {
  Budget::Spend((keys.size() + items.size() + 1) * kStepCost);
  int depth = 0;
  for (const Value& key : keys) depth = std::max(depth, key.DepthAsItem());
  for (const Value& item : items) depth = std::max(depth, item.DepthAsItem());
  if (depth >= kMaxDepth) Fail("a value is nested too deeply");
  Value result(Kind::kDict);
  result.collection_ = std::make_shared<Collection>(
      Collection{std::move(keys), std::move(items), depth + 1, origin});
  return result;
}

Value Value::Namespace() { return List({}, Kind::kNamespace); }

Value Value::Loop(const Value& list, int64_t index) {
  Value result = list;
  result.kind_ = Kind::kLoop;
  result.bits_ = index;
  return result;
}

Value Value::Function(std::string_view name) {
  Value value = String(name);
  value.kind_ = Kind::kFunction;
  return value;
}

int Value::DepthAsItem() const {
  if (is(Kind::kNamespace)) Fail("a namespace inside another value is not supported");
  return collection_ == nullptr ? 0 : collection_->depth;
}

bool Value::is_true() const {
  if (is_absent()) return false;
  if (is_number()) return number() != 0;
  if (is_string()) return text_->size() > 0;
  return !(is_list() || is_dict()) || !items().empty();
}

std::string Value::Describe() const {
  if (is(Kind::kUndefined) && text_ != nullptr) {
    return "`" + std::string(text_->bytes()) + "`, which is undefined";
  }
  constexpr std::array kNames = {"an undefined value", "null",        "a boolean", "a whole number",
                                 "a number",           "a string",    "a list",    "a tuple",
                                 "an object",          "a namespace", "`loop`",    "a function"};
  return kNames[static_cast<int>(kind_)];
}

int64_t Value::integer() const {
  if (!is_integer() && !is(Kind::kLoop)) Fail("expected a whole number, not ", Describe());
  return bits_;
}

double Value::number() const {
  if (!is_number()) Fail("expected a number, not ", Describe());
  return is(Kind::kFloat) ? std::bit_cast<double>(bits_) : static_cast<double>(bits_);
}

const Text& Value::text() const {
  if (!is_string() && !is(Kind::kFunction)) Fail("expected a string, not ", Describe());
  return *text_;
}

const Value::Items& Value::items() const {
  if (collection_ == nullptr) Fail("expected a list, not ", Describe());
  return collection_->items;
}

const Value::Items& Value::keys() const {
  if (!is_dict() && !is(Kind::kNamespace)) Fail("expected an object, not ", Describe());
  return collection_->keys;
}

Origin Value::origin() const { return is_dict() ? collection_->origin : kFromTemplate; }

const Value* Value::Find(std::string_view key) const {
  for (size_t i = 0; i < keys().size(); ++i) {
    Budget::Spend(2 + key.size() / 16);
    const Value& own = collection_->keys[i];
    if (own.is_string() && own.text_->bytes() == key) return &collection_->items[i];
  }
  return nullptr;
}

const Value* Value::Find(const Value& key) const {
  if (key.is_string()) return Find(key.text_->bytes());
  for (size_t i = 0; i < keys().size(); ++i) {
    if (Equal(collection_->keys[i], key)) return &collection_->items[i];
  }
  return nullptr;
}

void Value::Assign(std::string_view key, Value item) const {
  if (!is(Kind::kNamespace)) Fail("only a namespace has attributes to set, not ", Describe());
  item.DepthAsItem();
  if (const Value* old = Find(key)) {
    collection_->items[old - collection_->items.data()] = std::move(item);
    return;
  }
  collection_->keys.push_back(String(key));
  collection_->items.push_back(std::move(item));
}

Value Value::AsList() const {
  if (is(Kind::kList)) return *this;
  if (is(Kind::kUndefined)) return List({});
  if (is(Kind::kTuple)) return List(items());
  if (is_dict()) return List(keys());
  if (!is_string()) Fail("cannot loop over ", Describe());
  Items characters;
  for (size_t at = 0; at < text_->size();) {
    const size_t end = at + CharacterLength(text_->bytes(), at);
    characters.push_back(String(text_->Slice(at, end)));
    at = end;
  }
  return List(std::move(characters));
}

Value Value::From(Origin origin) const {
  if (is_string()) return String(text_->bytes(), origin);
  if (!is_list() && !is_dict()) return *this;
  Value copy = *this;
  copy.collection_ = std::make_shared<Collection>(*collection_);
  copy.collection_->origin = origin;
  for (Value& key : copy.collection_->keys) key = key.From(origin);
  for (Value& item : copy.collection_->items) item = item.From(origin);
  return copy;
}

bool Equal(const Value& a, const Value& b) {
  Budget::Spend(kStepCost / 4);
  if (a.is_integer() && b.is_integer()) return a.integer() == b.integer();
  if (a.is_number() && b.is_number()) return a.number() == b.number();
  if (a.kind() != b.kind()) return false;
  if (a.is_absent()) return true;
  if (a.is_string() || a.is(Value::Kind::kFunction)) {
    Budget::Spend(std::min(a.text().size(), b.text().size()) / 16);
    return a.text().bytes() == b.text().bytes();
  }
  if (&a.items() == &b.items()) return true;
  if (a.is_list()) return std::ranges::equal(a.items(), b.items(), Equal);
  if (!a.is_dict() || a.keys().size() != b.keys().size()) return false;
  for (size_t i = 0; i < a.keys().size(); ++i) {
    const Value* other = b.Find(a.keys()[i]);
    if (other == nullptr || !Equal(a.items()[i], *other)) return false;
  }
  return true;
}

bool Less(const Value& a, const Value& b) {
  Budget::Spend(kStepCost / 4);
  if (a.is_integer() && b.is_integer()) return a.integer() < b.integer();
  if (a.is_number() && b.is_number()) return a.number() < b.number();
  if (!a.is_string() || !b.is_string()) Fail("cannot order ", a.Describe(), " and ", b.Describe());
  Budget::Spend(std::min(a.text().size(), b.text().size()) / 16);
  return a.text().bytes() < b.text().bytes();
}

}  // namespace octet::jinja
