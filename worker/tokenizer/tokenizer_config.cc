#include "worker/tokenizer/tokenizer_config.h"

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/numbers.h"
#include "common/json_object.h"

namespace octet {
namespace {

using Json = nlohmann::json;

// In transformers' order. Only the first two frame a sample.
constexpr auto kRoles = std::to_array<std::string_view>(
    {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"});
constexpr size_t kFramingRoles = 2;
constexpr std::array kLists = {"additional_special_tokens", "extra_special_tokens"};

// Empty if the tokenizer has no such file.
absl::StatusOr<Json> ReadIfPresent(std::span<const TokenizerFile> files, std::string_view name) {
  const auto file = std::ranges::find(files, name, &TokenizerFile::name);
  if (file == files.end()) return Json::object();
  return ReadJsonObject(file->path);
}

// The tokens that the config names for a role or lists as special, which may repeat.
std::vector<DeclaredToken> NamedTokens(const Json& config) {
  std::vector<DeclaredToken> tokens;
  const auto add = [&](const Json& entry, bool never_trained) {
    AddedToken token = AddedTokenFromJson(entry);
    token.special = true;
    if (!token.content.empty()) tokens.push_back({std::move(token), false, true, never_trained});
  };
  for (size_t i = 0; i < kRoles.size(); ++i) {
    add(Field(config, std::string(kRoles[i])), i >= kFramingRoles);
  }
  for (const auto& [key, entry] : config.items()) {
    if (key.ends_with("_token") && std::ranges::count(kRoles, key) == 0) add(entry, false);
  }
  for (const char* list : kLists) {
    for (const Json& entry : Field(config, list)) add(entry, false);
  }
  return tokens;
}

}  // namespace

const Json& Field(const Json& object, const std::string& key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

absl::StatusOr<Json> ReadTokenizerConfig(std::span<const TokenizerFile> files) {
  OCTET_ASSIGN_OR_RETURN(Json config, ReadIfPresent(files, "tokenizer_config.json"));
  OCTET_ASSIGN_OR_RETURN(const Json map, ReadIfPresent(files, "special_tokens_map.json"));
  for (const auto& [key, value] : map.items()) {
    Json& own = config[key];
    if (own.is_array() && value.is_array()) {
      for (const Json& entry : value) {
        const std::string content = AddedTokenFromJson(entry).content;
        if (std::find(own.begin(), own.end(), content) == own.end()) own.push_back(content);
      }
    } else if (own.is_null()) {
      own = value;
    }
  }
  return config;
}

std::string NamedToken(const Json& config, const std::string& key) {
  return AddedTokenFromJson(Field(config, key)).content;
}

AddedToken AddedTokenFromJson(const Json& entry) {
  const Json& content = entry.is_object() ? Field(entry, "content") : entry;
  const auto flag = [&](const char* name) { return Field(entry, name) == true; };
  return {.content = content.is_string() ? content.get<std::string>() : "",
          .single_word = flag("single_word"),
          .lstrip = flag("lstrip"),
          .rstrip = flag("rstrip"),
          .special = flag("special"),
          .normalized = flag("normalized")};
}

Json AddedTokenToJson(const AddedToken& token) {
  return {{"content", token.content}, {"single_word", token.single_word},
          {"lstrip", token.lstrip},   {"rstrip", token.rstrip},
          {"special", token.special}, {"normalized", token.normalized}};
}

absl::StatusOr<std::vector<DeclaredToken>> DeclaredTokens(std::span<const TokenizerFile> files,
                                                          const Json& config) {
  std::vector<DeclaredToken> named = NamedTokens(config);
  std::set<std::string> special;
  for (const DeclaredToken& each : named) special.insert(each.token.content);

  std::multimap<int64_t, DeclaredToken> numbered;
  for (const auto& [key, entry] : Field(config, "added_tokens_decoder").items()) {
    int64_t id = 0;
    if (absl::SimpleAtoi(key, &id)) numbered.insert({id, {AddedTokenFromJson(entry), true}});
  }
  OCTET_ASSIGN_OR_RETURN(const Json ids, ReadIfPresent(files, "added_tokens.json"));
  for (const auto& [content, id] : ids.items()) {
    if (!id.is_number_integer()) continue;
    const bool is_special = special.contains(content);
    const AddedToken token = {.content = content, .special = is_special, .normalized = !is_special};
    numbered.insert({id.get<int64_t>(), {token}});
  }

  std::vector<DeclaredToken> tokens;
  tokens.reserve(numbered.size() + named.size());
  for (auto& [id, token] : numbered) tokens.push_back(std::move(token));
  std::ranges::move(named, std::back_inserter(tokens));
  return tokens;
}

}  // namespace octet
