#include "worker/data/settings.h"

#include <optional>

#include "worker/tokenizer/tokenizer.h"

namespace octet {

absl::StatusOr<std::shared_ptr<const Tokenizer>> LoadTokenizer(const DataSettings& settings) {
  if (settings.loaded_tokenizer != nullptr) return settings.loaded_tokenizer;
  std::optional<int32_t> default_eos;
  if (!settings.eos_token_ids.empty()) default_eos = settings.eos_token_ids.front();
  OCTET_ASSIGN_OR_RETURN(auto tokenizer, Tokenizer::Load(settings.tokenizer, default_eos));
  return std::shared_ptr<const Tokenizer>(std::move(tokenizer));
}

}  // namespace octet
