#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/numbers.h"
#include "worker/chat/jinja/builtins.h"
#include "worker/chat/jinja/limits.h"
#include "worker/chat/jinja/print.h"

namespace octet::jinja {
namespace {

using Kind = Value::Kind;

Value Str(const Value& value) { return value.is_string() ? value : Value::String(ToText(value)); }

// A path such as `function.name`, or none for the item itself.
Value Pick(Value item, const Value& path) {
  if (!path.is_string()) return path.is_absent() ? item : GetItem(item, path);
  const Text dot(".");
  for (const Text& name : Split(path.text(), &dot, -1)) item = GetAttribute(item, name.bytes());
  return item;
}

// The arguments from `place` on, which go to another filter or a test.
Arguments Rest(const Arguments& arguments, size_t place) {
  const Value::Items& all = arguments.positional;
  return {{all.begin() + std::min(place, all.size()), all.end()}, arguments.named};
}

Value Length(const Value& subject, const Arguments& /*arguments*/) {
  if (subject.is_list() || subject.is_dict()) return Value::Integer(std::ssize(subject.items()));
  if (subject.is(Kind::kUndefined)) return Value::Integer(0);
  if (!subject.is_string()) Fail("cannot take the length of ", subject.Describe());
  Budget::Spend(subject.text().size() / 2);
  return Value::Integer(
      std::ranges::count_if(subject.text().bytes(), [](char c) { return (c & 0xc0) != 0x80; }));
}

Value Default(const Value& subject, const Arguments& arguments) {
  const bool replace =
      subject.is(Kind::kUndefined) || (arguments.Get(1, "boolean").is_true() && !subject.is_true());
  return replace ? arguments.Get(0, "default_value", Value::String("")) : subject;
}

std::string Indentation(const Value& width) {
  const Value text = width.is_string() ? width : ApplyOperator("*", Value::String(" "), width);
  return std::string(ToText(text).bytes());
}

Value Json(const Value& subject, const Arguments& arguments) {
  JsonStyle style{.ensure_ascii = arguments.Get(0, "ensure_ascii").is_true(),
                  .sort_keys = arguments.Get(3, "sort_keys").is_true()};
  if (const Value indent = arguments.Get(1, "indent"); !indent.is_absent()) {
    style.indent = Indentation(indent);
    style.item_separator = ",";
  }
  if (const Value separators = arguments.Get(2, "separators"); !separators.is_absent()) {
    style.item_separator = ToText(GetItem(separators, Value::Integer(0))).bytes();
    style.key_separator = ToText(GetItem(separators, Value::Integer(1))).bytes();
  }
  return Value::String(ToJson(subject, style));
}

Value Indent(const Value& subject, const Arguments& arguments) {
  const std::string indentation = Indentation(arguments.Get(0, "width", Value::Integer(4)));
  const Text line_end("\n");
  Text result;
  bool first = true;
  for (const Text& line : Split(subject.text(), &line_end, -1)) {
    if (!first) result.Append("\n");
    if (first ? arguments.Get(1, "first").is_true()
              : line.size() > 0 || arguments.Get(2, "blank").is_true()) {
      result.Append(indentation);
    }
    result.Append(line);
    first = false;
  }
  return Value::String(std::move(result));
}

Value Join(const Value& subject, const Arguments& arguments) {
  const Text separator = ToText(arguments.Get(0, "d", {}));
  const Value list = subject.AsList();
  Text result;
  for (const Value& item : list.items()) {
    Budget::Spend(kStepCost);
    if (&item != list.items().data()) result.Append(separator);
    result.Append(ToText(Pick(item, arguments.Get(1, "attribute"))));
  }
  return Value::String(std::move(result));
}

Value Integer(const Value& subject, const Arguments& arguments) {
  if (subject.is_integer()) return Value::Integer(subject.integer());
  double number = 0;
  const bool fits = (subject.is_string() || subject.is_number()) &&
                    absl::SimpleAtod(std::string(ToText(subject).bytes()), &number) &&
                    std::abs(number) < 1e15;
  return fits ? Value::Integer(static_cast<int64_t>(number))
              : arguments.Get(0, "default", Value::Integer(0));
}

Value Map(const Value& subject, const Arguments& arguments) {
  if (!subject.is_true()) return Value::List({});
  const Value list = subject.AsList();
  const Value filter = arguments.Get(0, "");
  const Arguments rest = Rest(arguments, 1);
  // Each level would recurse with no node of the template to count.
  if (filter.is_string() && filter.text().bytes() == "map") Fail("`map` of `map` is not supported");
  Value::Items items;
  for (const Value& item : list.items()) {
    Budget::Spend(kStepCost * (1 + rest.positional.size() + rest.named.size()));
    if (filter.is_absent()) {
      const Value picked = Pick(item, arguments.Get(0, "attribute"));
      items.push_back(picked.is(Kind::kUndefined) ? arguments.Get(0, "default", picked) : picked);
    } else {
      items.push_back(ApplyFilter(std::string(filter.text().bytes()), item, rest));
    }
  }
  return Value::List(std::move(items));
}

template <bool kKeep, bool kByAttribute>
Value Select(const Value& subject, const Arguments& arguments) {
  if (!subject.is_true()) return Value::List({});
  const Value list = subject.AsList();
  const Value path = kByAttribute ? arguments.Get(0, "") : Value::None();
  const Value test = arguments.Get(kByAttribute, "");
  const Arguments rest = Rest(arguments, kByAttribute + 1);
  Value::Items items;
  for (const Value& item : list.items()) {
    Budget::Spend(kStepCost * (1 + rest.named.size()));
    const Value tested = Pick(item, path);
    const bool passes = test.is_absent()
                            ? tested.is_true()
                            : ApplyTest(std::string(test.text().bytes()), tested, rest);
    if (passes == kKeep) items.push_back(item);
  }
  return Value::List(std::move(items));
}

Value SortBy(const Value& list, const Value& path, const Arguments& arguments) {
  const bool keep_case = arguments.Get(SIZE_MAX, "case_sensitive").is_true();
  const bool reverse = arguments.Get(SIZE_MAX, "reverse").is_true();
  if (!arguments.positional.empty()) Fail("sorting is supported with named arguments only");
  const auto key = [&](const Value& item) {
    const Value picked = Pick(item, path);
    return picked.is_string() && !keep_case ? CallMethod(picked, "lower", {}) : picked;
  };
  Value::Items items = list.items();
  std::stable_sort(items.begin(), items.end(), [&](const Value& a, const Value& b) {
    return reverse ? Less(key(b), key(a)) : Less(key(a), key(b));
  });
  return Value::List(std::move(items));
}

using V = const Value&;
using A = const Arguments&;

struct Filter {
  std::string_view name;
  // As Arguments::Check takes them. Empty: any.
  std::string_view parameters;
  Value (*apply)(V subject, A arguments);
};

constexpr auto kFilters = std::to_array<Filter>({
    {"trim", " chars ", [](V v, A a) { return CallMethod(Str(v), "strip", a); }},
    {"length", " ", Length},
    {"count", " ", Length},
    {"tojson", " ensure_ascii indent separators sort_keys ", Json},
    {"string", " ", [](V v, A) { return Str(v); }},
    {"safe", " ", [](V v, A) { return Str(v); }},
    {"default", " default_value boolean ", Default},
    {"d", " default_value boolean ", Default},
    {"lower", " ", [](V v, A a) { return CallMethod(Str(v), "lower", a); }},
    {"upper", " ", [](V v, A a) { return CallMethod(Str(v), "upper", a); }},
    {"capitalize", " ", [](V v, A a) { return CallMethod(Str(v), "capitalize", a); }},
    {"title", " ", [](V v, A) { return Value::String(ToCase(ToText(v), Case::kTitleFilter)); }},
    {"replace", "", [](V v, A a) { return CallMethod(Str(v), "replace", a); }},
    {"indent", " width first blank ", Indent},
    {"int", " default ", Integer},
    {"join", " d attribute ", Join},
    {"list", " ", [](V v, A) { return v.AsList(); }},
    {"first", " ", [](V v, A) { return GetItem(v.AsList(), Value::Integer(0)); }},
    {"last", " ", [](V v, A) { return GetItem(v.AsList(), Value::Integer(-1)); }},
    {"reverse", " ",
     [](V v, A) { return GetSlice(v, Value::None(), Value::None(), Value::Integer(-1)); }},
    {"items", " ",
     [](V v, A a) { return v.is(Kind::kUndefined) ? v.AsList() : CallMethod(v, "items", a); }},
    {"map", "", Map},
    {"select", "", Select<true, false>},
    {"reject", "", Select<false, false>},
    {"selectattr", "", Select<true, true>},
    {"rejectattr", "", Select<false, true>},
    {"sort", " reverse case_sensitive attribute ",
     [](V v, A a) { return SortBy(v.AsList(), a.Get(2, "attribute"), a); }},
    {"dictsort", " case_sensitive reverse ",
     [](V v, A a) { return SortBy(CallMethod(v, "items", {}), Value::Integer(0), a); }},
});

bool HasItems(V v) { return v.is_string() || v.is_list() || v.is_dict() || v.is(Kind::kUndefined); }

struct Test {
  std::string_view name;
  bool (*holds)(V subject);
};

constexpr auto kTests = std::to_array<Test>({
    {"defined", [](V v) { return !v.is(Kind::kUndefined); }},
    {"undefined", [](V v) { return v.is(Kind::kUndefined); }},
    {"none", [](V v) { return v.is(Kind::kNone); }},
    {"string", [](V v) { return v.is_string(); }},
    {"mapping", [](V v) { return v.is_dict(); }},
    {"iterable", HasItems},
    {"sequence", HasItems},
    {"number", [](V v) { return v.is_number(); }},
    {"integer", [](V v) { return v.is(Kind::kInteger); }},
    {"float", [](V v) { return v.is(Kind::kFloat); }},
    {"boolean", [](V v) { return v.is(Kind::kBool); }},
    {"true", [](V v) { return v.is(Kind::kBool) && v.is_true(); }},
    {"false", [](V v) { return v.is(Kind::kBool) && !v.is_true(); }},
    {"odd", [](V v) { return v.integer() % 2 != 0; }},
    {"even", [](V v) { return v.integer() % 2 == 0; }},
});

// Tests that are another name for an operator.
constexpr auto kComparisons = std::to_array<std::pair<const char*, const char*>>({
    {"equalto", "=="},
    {"eq", "=="},
    {"ne", "!="},
    {"lt", "<"},
    {"le", "<="},
    {"gt", ">"},
    {"ge", ">="},
    {"in", "in"},
});

}  // namespace

Value ApplyFilter(const std::string& name, const Value& subject, const Arguments& arguments) {
  const auto* filter = std::ranges::find(kFilters, name, &Filter::name);
  if (filter == kFilters.end()) Fail("the filter `", name, "` is not supported");
  if (!filter->parameters.empty()) arguments.Check(name, filter->parameters);
  return filter->apply(subject, arguments);
}

bool ApplyTest(const std::string& name, const Value& subject, const Arguments& arguments) {
  if (const auto* test = std::ranges::find(kTests, name, &Test::name); test != kTests.end()) {
    arguments.Check(name, " ");
    return test->holds(subject);
  }
  for (const auto& [word, symbol] : kComparisons) {
    if (name != word && name != symbol) continue;
    return ApplyOperator(symbol, subject, arguments.Get(0, "other")).is_true();
  }
  Fail("the test `", name, "` is not supported");
}

}  // namespace octet::jinja
