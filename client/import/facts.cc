#include "client/import/facts.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/spec/fields.h"
#include "common/spec/spelling.h"

namespace octet::client {
namespace {

using enum ImportRule::Action;

bool IsOff(const std::string& value) {
  return !ParseBool(value).value_or(true) || ParseReal(value) == 0.0 ||
         absl::AsciiStrToLower(value) == "none";
}

// The value in JSON's spelling, if it is of the action's type.
std::optional<std::string> Checked(ImportRule::Action action, const std::string& value) {
  if (action == kText || action == kPaths) return value;
  if (action == kFlag) {
    const std::optional<bool> flag = ParseBool(value);
    return flag ? std::optional(*flag ? "true" : "false") : std::nullopt;
  }
  if (action == kWhole) {
    const std::optional<int64_t> whole = ParseWhole(value);
    return whole ? std::optional(std::to_string(*whole)) : std::nullopt;
  }
  const std::optional<double> real = ParseReal(value);
  return real ? std::optional(NumberText(*real)) : std::nullopt;
}

const char* TypeOf(ImportRule::Action action) {
  if (action == kFlag) return "true or false";
  if (action == kRealPair) return "a list of two numbers";
  return action == kWhole ? "a whole number" : action == kReal ? "a number" : "one value";
}

}  // namespace

std::string NumberText(double number) {
  std::array<char, 32> buffer{};
  return {buffer.data(), std::to_chars(buffer.begin(), buffer.end(), number).ptr};
}

double Fact::number() const { return ParseReal(text()).value_or(0); }

absl::StatusOr<Facts> Facts::Gather(std::vector<ForeignKey> keys) {
  Facts facts;
  facts.keys_ = std::move(keys);
  facts.remarks_.resize(facts.keys_.size());
  bool knows_any = false;
  for (size_t i = 0; i < facts.keys_.size(); ++i) {
    const ForeignKey& key = facts.keys_[i];
    const auto [rule, of_trainer] = FindImportRule(key.name);
    knows_any |= rule != nullptr;
    facts.of_trainer_ |= of_trainer;
    if (key.values.empty()) {
      facts.remarks_[i] = {true, "it has no value"};
    } else if (rule == nullptr) {
      facts.remarks_[i] = {false, "this key is unknown, and has no effect on the spec"};
    } else if (rule->action != kNotNeeded && absl::AsciiStrToLower(key.values[0]) == "auto") {
      facts.of_trainer_ = true;
      facts.remarks_[i] = {true, "`auto` takes the Trainer's argument, or else its default"};
    } else {
      OCTET_RETURN_IF_ERROR(At(key.place, facts.Apply(i, *rule)));
    }
  }
  if (knows_any) return facts;
  return absl::InvalidArgumentError(
      facts.keys_.front().place +
      ": no key is known; give Trainer arguments, or a DeepSpeed or accelerate config");
}

const Fact* Facts::Find(const std::string& target) const {
  const auto found = facts_.find(target);
  return found == facts_.end() ? nullptr : &found->second;
}

absl::Status Facts::Apply(size_t key, const ImportRule& rule) {
  std::vector<std::string> values = keys_[key].values;
  if (rule.action == kNotNeeded) {
    remarks_[key] = {true, std::string(rule.reason)};
  } else if (rule.action == kNotSupported) {
    const bool off = std::ranges::all_of(values, IsOff);
    remarks_[key] = {off, std::string(off ? "it is off" : rule.reason)};
  } else if (rule.action == kChoice) {
    Choose(key, rule);
  } else {
    const std::string whole = absl::StrJoin(values, " ");
    const bool is_text = rule.action == kText || rule.action == kPaths;
    if (rule.action == kText) values = {whole};
    bool fits = rule.action == kPaths || values.size() == (rule.action == kRealPair ? 2 : 1);
    for (std::string& value : values) {
      const std::optional<std::string> checked = Checked(rule.action, value);
      fits &= checked.has_value();
      value = checked.value_or("");
    }
    if (!fits) {
      return absl::InvalidArgumentError(absl::StrCat(keys_[key].name, " is ", Quoted(whole),
                                                     "; it must be ", TypeOf(rule.action)));
    }
    if (rule.action == kRealPair) {
      Record(std::string(rule.target) + "1", {key, {values[0]}});
      Record(std::string(rule.target) + "2", {key, {values[1]}});
    } else {
      Record(std::string(rule.target), {key, std::move(values), is_text});
    }
  }
  return absl::OkStatus();
}

void Facts::Choose(size_t key, const ImportRule& rule) {
  const std::map<std::string, std::string> choices =
      absl::StrSplit(std::string(rule.choices), absl::ByAnyChar(" ="));
  std::string value = absl::AsciiStrToLower(absl::StrJoin(keys_[key].values, " "));
  if (const std::optional<int64_t> whole = ParseWhole(value)) value = std::to_string(*whole);
  auto choice = choices.find(value);
  if (const std::optional<bool> flag = ParseBool(value); flag && choice == choices.end()) {
    choice = choices.find(*flag ? "true" : choices.contains("no") ? "no" : "false");
  }
  if (choice != choices.end() && choice->second == "-") {
    remarks_[key] = {true, "that is how the spec trains anyway"};
    return;
  }
  const bool supported = choice != choices.end() && !choice->second.starts_with('!');
  if (!supported) remarks_[key] = {false, std::string(rule.reason)};
  if (choice == choices.end()) return;
  Record(std::string(rule.target), {key, {choice->second.substr(supported ? 0 : 1)}, true});
}

void Facts::Record(const std::string& target, Fact fact) {
  const auto old = facts_.find(target);
  if (old != facts_.end() && !remarks_[old->second.key]) {
    const ForeignKey& winner = keys_[fact.key];
    const bool agree = old->second.values == fact.values;
    remarks_[old->second.key] = {true, absl::StrCat(winner.name, " at ", winner.place,
                                                    agree ? " says the same" : " overrides it")};
  }
  facts_[target] = std::move(fact);
}

}  // namespace octet::client
