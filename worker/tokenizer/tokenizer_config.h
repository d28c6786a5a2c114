#pragma once

#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <vector>

#include "common/status.h"
#include "worker/tokenizer/added_tokens.h"
#include "worker/tokenizer/tokenizer.h"

namespace octet {

// Null if `object` lacks the key, or is no object.
const nlohmann::json& Field(const nlohmann::json& object, const std::string& key);

// tokenizer_config.json, with what only special_tokens_map.json says. Both may be missing.
absl::StatusOr<nlohmann::json> ReadTokenizerConfig(std::span<const TokenizerFile> files);

// The text of the token that a key such as `eos_token` names. Empty if it names none.
std::string NamedToken(const nlohmann::json& config, const std::string& key);

// An entry of `added_tokens` or `added_tokens_decoder`, or a token's bare text, without its id.
AddedToken AddedTokenFromJson(const nlohmann::json& entry);
nlohmann::json AddedTokenToJson(const AddedToken& token);

struct DeclaredToken {
  AddedToken token;
  // Its flags take the place of those in tokenizer.json.
  bool overrides = false;
  // The config names it for a role, such as the EOS.
  bool named = false;
  // It is named only for roles such as padding, which no sample holds.
  bool never_trained = false;
};

// The added tokens that the files beside tokenizer.json declare, in the order in which transformers
// gives ids to those that are new. `config` is ReadTokenizerConfig's.
absl::StatusOr<std::vector<DeclaredToken>> DeclaredTokens(std::span<const TokenizerFile> files,
                                                          const nlohmann::json& config);

}  // namespace octet
