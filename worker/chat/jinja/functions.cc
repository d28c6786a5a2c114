#include <algorithm>

#include "absl/time/time.h"
#include "worker/chat/jinja/builtins.h"
#include "worker/chat/jinja/limits.h"
#include "worker/chat/jinja/print.h"
#include "worker/tokenizer/unicode.h"

namespace octet::jinja {
namespace {

// What `strftime_now` takes for today, so that a chat's tokens do not depend on the day.
constexpr absl::CivilDay kToday(2024, 7, 26);

const Text* TextOrNull(const Value& value) { return value.is_absent() ? nullptr : &value.text(); }

Value HasAffix(const Text& text, const Value& affixes, bool at_start) {
  const Value list = affixes.is_list() ? affixes : Value::List({affixes});
  return Value::Bool(std::ranges::any_of(list.items(), [&](const Value& item) {
    const std::string_view affix = item.text().bytes();
    Budget::Spend(kStepCost + affix.size());
    return at_start ? text.bytes().starts_with(affix) : text.bytes().ends_with(affix);
  }));
}

Value StringMethod(const Value& object, const std::string& name, const Arguments& arguments) {
  const Text& text = object.text();
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    arguments.Check(name, " chars ");
    return Value::String(
        Strip(text, TextOrNull(arguments.Get(0, "chars")), name[0] != 'r', name[0] != 'l'));
  }
  if (name == "startswith" || name == "endswith") {
    arguments.Check(name, " affix ");
    return HasAffix(text, arguments.Get(0, "affix"), name == "startswith");
  }
  if (name == "split") {
    arguments.Check(name, " sep maxsplit ");
    const int64_t limit = arguments.Get(1, "maxsplit", Value::Integer(-1)).integer();
    Value::Items parts;
    for (Text& part : Split(text, TextOrNull(arguments.Get(0, "sep")), limit)) {
      parts.push_back(Value::String(std::move(part)));
    }
    return Value::List(std::move(parts));
  }
  if (name == "replace") {
    arguments.Check(name, " old new count ");
    return Value::String(Replace(text, arguments.Get(0, "old").text(),
                                 arguments.Get(1, "new").text(),
                                 arguments.Get(2, "count", Value::Integer(-1)).integer()));
  }
  if (name == "join") {
    arguments.Check(name, " items ");
    return ApplyFilter(name, arguments.Get(0, "items"), {{object}});
  }
  for (const auto& [known, wanted] : {std::pair{"lower", Case::kLower},
                                      {"upper", Case::kUpper},
                                      {"capitalize", Case::kCapitalize},
                                      {"title", Case::kTitle}}) {
    if (name == known) return Value::String(ToCase(text, wanted));
  }
  Fail("the method `", name, "` of a string is not supported");
}

Value DictMethod(const Value& dict, const std::string& name, const Arguments& arguments) {
  if (name == "get") {
    const Value* item = dict.Find(arguments.Get(0, "key"));
    return item != nullptr ? *item : arguments.Get(1, "default");
  }
  if (name == "keys") return Value::List(dict.keys());
  if (name == "values") return Value::List(dict.items());
  if (name != "items") Fail("the method `", name, "` of an object is not supported");
  Value::Items pairs;
  for (size_t i = 0; i < dict.keys().size(); ++i) {
    pairs.push_back(Value::List({dict.keys()[i], dict.items()[i]}, Value::Kind::kTuple));
  }
  return Value::List(std::move(pairs));
}

Value Range(const Arguments& arguments) {
  arguments.Check("range", " start stop step ");
  const bool has_start = arguments.positional.size() > 1;
  const int64_t stop = arguments.Get(has_start ? 1 : 0, "stop").integer();
  const int64_t step = arguments.Get(2, "step", Value::Integer(1)).integer();
  if (step == 0) Fail("`range` cannot have a step of zero");
  Value::Items items;
  for (int64_t i = has_start ? arguments.positional[0].integer() : 0;
       step > 0 ? i < stop : i > stop;) {
    Budget::Spend(2 * kStepCost);
    items.push_back(Value::Integer(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value::List(std::move(items));
}

Value FormatToday(const Text& format) {
  // A width, as in `%99999d`, could ask for any amount of text.
  if (format.size() > 64 || format.bytes().find_first_of("0123456789") != std::string::npos) {
    Fail("this format of `strftime_now` is not supported");
  }
  Budget::Spend(64 * kStepCost);
  const absl::TimeZone utc = absl::UTCTimeZone();
  const std::string text =
      absl::FormatTime(std::string(format.bytes()), absl::FromCivil(kToday, utc), utc);
  return Value::String(std::string_view(text).substr(0, ValidUtf8Length(text)));
}

}  // namespace

Value Arguments::Get(size_t place, std::string_view name, Value otherwise) const {
  if (place < positional.size()) return positional[place];
  for (const auto& [own, value] : named) {
    if (own == name) return value;
  }
  return otherwise;
}

void Arguments::Check(const std::string& function, std::string_view names) const {
  if (std::ssize(positional) >= std::ranges::count(names, ' ')) {
    Fail("`", function, "` with ", positional.size(), " arguments is not supported");
  }
  for (const auto& [name, value] : named) {
    if (names.find(" " + name + " ") == std::string_view::npos) {
      Fail("the argument `", name, "` of `", function, "` is not supported");
    }
  }
}

Value CallMethod(const Value& object, const std::string& name, const Arguments& arguments) {
  if (object.is_string()) return StringMethod(object, name, arguments);
  if (object.is_dict()) return DictMethod(object, name, arguments);
  Fail("the method `", name, "` is not supported on ", object.Describe());
}

bool IsGlobalFunction(std::string_view name) {
  return name == "raise_exception" || name == "namespace" || name == "range" || name == "dict" ||
         name == "strftime_now";
}

Value CallGlobalFunction(const std::string& name, const Arguments& arguments) {
  if (name == "raise_exception") {
    Fail("the template refuses the chat: ", std::string(ToText(arguments.Get(0, "")).bytes()));
  }
  if (name == "range") return Range(arguments);
  if (name == "strftime_now") return FormatToday(arguments.Get(0, "format").text());
  if (!arguments.positional.empty()) Fail("`", name, "` is supported with named arguments only");
  const Value space = Value::Namespace();
  for (const auto& [key, value] : arguments.named) space.Assign(key, value);
  return name == "dict" ? Value::Dict(space.keys(), space.items()) : space;
}

}  // namespace octet::jinja
