#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "worker/chat/jinja/text.h"

namespace octet::jinja {

// A Python value, cheap to copy. Only a namespace can change, and nothing can hold one, so values
// form no cycles.
class Value {
 public:
  enum class Kind : uint8_t {
    kUndefined,
    kNone,
    kBool,
    kInteger,
    kFloat,
    kString,
    kList,
    kTuple,
    kDict,
    kNamespace,
    // The `loop` variable: items() and, as integer(), the place in them.
    kLoop,
    // A macro or a global function. text() is its name.
    kFunction,
  };
  using Items = std::vector<Value>;

  Value() = default;
  // `name` is what was looked for, for messages.
  static Value Undefined(std::string_view name);
  static Value None();
  static Value Bool(bool value);
  static Value Integer(int64_t value);
  static Value Float(double value);
  static Value String(Text text);
  static Value String(std::string_view bytes, Origin origin = kFromTemplate);
  static Value List(Items items, Kind kind = Kind::kList);
  // `keys` are distinct. A loop over dicts reports what it writes for those that have an origin.
  static Value Dict(Items keys, Items items, Origin origin = kFromTemplate);
  static Value Namespace();
  static Value Loop(const Value& list, int64_t index);
  static Value Function(std::string_view name);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_string() const { return is(Kind::kString); }
  bool is_list() const { return is(Kind::kList) || is(Kind::kTuple); }
  bool is_dict() const { return is(Kind::kDict); }
  bool is_integer() const { return is(Kind::kInteger) || is(Kind::kBool); }
  bool is_number() const { return is_integer() || is(Kind::kFloat); }
  bool is_absent() const { return is(Kind::kUndefined) || is(Kind::kNone); }
  bool is_true() const;
  // For messages, such as "a list".
  std::string Describe() const;

  // Each fails on a value of another kind.
  int64_t integer() const;
  double number() const;
  const Text& text() const;
  const Items& items() const;
  const Items& keys() const;
  Origin origin() const;

  // Of a dict or namespace; null if it lacks the key.
  const Value* Find(std::string_view key) const;
  const Value* Find(const Value& key) const;
  // Of a namespace.
  void Assign(std::string_view key, Value item) const;

  // What a loop over it visits.
  Value AsList() const;
  // A copy in which every string and dict has `origin`.
  Value From(Origin origin) const;

 private:
  struct Collection;
  explicit Value(Kind kind) : kind_(kind) {}
  int DepthAsItem() const;

  Kind kind_ = Kind::kUndefined;
  int64_t bits_ = 0;
  std::shared_ptr<const Text> text_;
  std::shared_ptr<Collection> collection_;
};

bool Equal(const Value& a, const Value& b);
bool Less(const Value& a, const Value& b);

}  // namespace octet::jinja
