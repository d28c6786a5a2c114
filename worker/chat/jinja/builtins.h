#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "worker/chat/jinja/value.h"

// What a template can do to values. Each function refuses, by name, what it does not know.
namespace octet::jinja {

struct Arguments {
  // The argument given at `place` or as `name`.
  Value Get(size_t place, std::string_view name, Value otherwise = Value::None()) const;
  // Refuses any but the parameters in `names`, which has a space on both sides of each.
  void Check(const std::string& function, std::string_view names) const;

  Value::Items positional;
  std::vector<std::pair<std::string, Value>> named;
};

// operators.cc
Value ApplyOperator(const std::string& name, const Value& left, const Value& right);
Value GetAttribute(const Value& object, std::string_view name);
Value GetItem(const Value& object, const Value& key);
Value GetSlice(const Value& object, const Value& start, const Value& stop, const Value& step);
// From keys and items in turn. A key that comes again replaces its item.
Value MakeDict(const Value::Items& keys_and_items);

// filters.cc
Value ApplyFilter(const std::string& name, const Value& subject, const Arguments& arguments);
bool ApplyTest(const std::string& name, const Value& subject, const Arguments& arguments);

// functions.cc
Value CallMethod(const Value& object, const std::string& name, const Arguments& arguments);
bool IsGlobalFunction(std::string_view name);
Value CallGlobalFunction(const std::string& name, const Arguments& arguments);

}  // namespace octet::jinja
