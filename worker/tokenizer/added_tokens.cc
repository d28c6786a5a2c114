#include "worker/tokenizer/added_tokens.h"

#include <algorithm>
#include <span>

#include "worker/tokenizer/unicode.h"

namespace octet {
namespace {

bool TouchesWord(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && IsWordCharacter(CharacterAt(text, CharacterStart(text, begin - 1)))) ||
         (end < text.size() && IsWordCharacter(CharacterAt(text, end)));
}

}  // namespace

AddedTokens::AddedTokens(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::erase_if(tokens_, [](const AddedToken& token) { return token.content.empty(); });
  std::sort(tokens_.begin(), tokens_.end(), [](const AddedToken& a, const AddedToken& b) {
    return a.content != b.content ? a.content < b.content : a.id < b.id;
  });
  for (const AddedToken& token : tokens_) first_bytes_.set(static_cast<uint8_t>(token.content[0]));
}

std::vector<AddedTokens::Match> AddedTokens::Find(std::string_view text,
                                                  std::span<const Stretch> stretches) const {
  std::vector<Match> matches;
  if (tokens_.empty()) return matches;
  for (size_t at = 0; at < text.size();) {
    const AddedToken* token =
        first_bytes_[static_cast<uint8_t>(text[at])] ? LongestPrefixOf(text.substr(at)) : nullptr;
    if (token == nullptr) {
      ++at;
      continue;
    }
    Match match{at, at + token->content.size(), token->id, at};
    at = match.end;
    if (token->single_word && TouchesWord(text, match.begin, match.end)) continue;
    if (token->special && AnyStretch(stretches, match.begin, match.end, &Stretch::literal))
      continue;
    const size_t taken = matches.empty() ? 0 : matches.back().end;
    while (token->lstrip && match.begin > taken) {
      const size_t before = CharacterStart(text, match.begin - 1);
      if (!IsWhiteSpace(CharacterAt(text, before))) break;
      match.begin = before;
    }
    while (token->rstrip && match.end < text.size() && IsWhiteSpace(CharacterAt(text, match.end))) {
      match.end += CharacterLength(text, match.end);
    }
    matches.push_back(match);
  }
  return matches;
}

const AddedToken* AddedTokens::LongestPrefixOf(std::string_view text) const {
  const AddedToken* longest = nullptr;
  // The tokens that agree with the text so far and go on. Sorted, they serve as a trie.
  std::span<const AddedToken> open = tokens_;
  for (size_t depth = 0; depth < text.size() && !open.empty(); ++depth) {
    const auto byte = static_cast<uint8_t>(text[depth]);
    const auto byte_of = [depth](const AddedToken& token) -> uint8_t {
      return token.content[depth];
    };
    open = {std::ranges::lower_bound(open, byte, {}, byte_of),
            std::ranges::upper_bound(open, byte, {}, byte_of)};
    for (; !open.empty() && open.front().content.size() == depth + 1; open = open.subspan(1)) {
      longest = &open.front();
    }
  }
  return longest;
}

}  // namespace octet
