#include "worker/tokenizer/bpe.h"

#include <algorithm>
#include <functional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "worker/tokenizer/unicode.h"

namespace octet {
namespace {

uint64_t PairOf(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }

// The bytes that a byte-level token stands for, if it is spelt in that alphabet.
std::optional<std::string> BytesOfToken(std::string_view token) {
  static const auto byte_of = [] {
    std::array<int, 512> table{};
    table.fill(-1);
    for (int byte = 0; byte < 256; ++byte) table[ByteLevelCharacter(byte)] = byte;
    return table;
  }();
  std::string bytes;
  for (size_t at = 0; at < token.size(); at += CharacterLength(token, at)) {
    const char32_t character = CharacterAt(token, at);
    if (character >= byte_of.size() || byte_of[character] < 0) return std::nullopt;
    bytes += static_cast<char>(byte_of[character]);
  }
  return bytes;
}

}  // namespace

absl::StatusOr<Bpe> Bpe::Create(const BpeDefinition& definition) {
  Bpe bpe;
  bpe.byte_level_ = definition.byte_level;
  bpe.ignore_merges_ = definition.ignore_merges;
  bpe.unknown_ = definition.unknown;
  bpe.fuse_unknown_ = definition.fuse_unknown;
  OCTET_RETURN_IF_ERROR(bpe.AddTokens(definition));
  OCTET_RETURN_IF_ERROR(bpe.AddRules(definition));
  return bpe;
}

absl::Status Bpe::AddTokens(const BpeDefinition& definition) {
  for (const auto& [token, id] : definition.vocabulary) {
    if (auto text = byte_level_ ? BytesOfToken(token) : token) tokens_[*std::move(text)] = id;
  }
  for (const auto& [text, id] : tokens_) {
    spellings_[id] = byte_level_ ? text : absl::StrReplaceAll(text, {{kSpaceMark.data(), " "}});
  }
  for (int byte = 0; byte < 256; ++byte) {
    const std::string text(1, static_cast<char>(byte));
    const std::string name = absl::StrFormat("<0x%02X>", byte);
    const auto fallback = byte_level_ ? std::nullopt : Find(name);
    if (fallback) spellings_[*fallback] = text;
    byte_tokens_[byte] = Find(text).value_or(fallback.value_or(kNone));
    if (byte_tokens_[byte] == kNone && !byte_level_)
      return absl::InvalidArgumentError("byte fallback lacks the token " + name);
  }
  return absl::OkStatus();
}

std::string_view Bpe::Spelling(int32_t id) const {
  const auto found = spellings_.find(id);
  return found == spellings_.end() ? std::string_view() : found->second;
}

absl::Status Bpe::AddRules(const BpeDefinition& definition) {
  const auto& vocabulary = definition.vocabulary;
  int32_t rank = 0;
  // Whether the tokens' spelling tells which bytes of a text a merge joins.
  bool literal = !byte_level_ || definition.merges.empty();
  for (const auto& [left, right] : definition.merges) {
    const auto first = vocabulary.find(left);
    const auto second = vocabulary.find(right);
    const auto merged = vocabulary.find(left + right);
    if (left.empty() || right.empty() || first == vocabulary.end() || second == vocabulary.end() ||
        merged == vocabulary.end()) {
      return absl::InvalidArgumentError(absl::StrCat("merge ", rank + 1, " (`", left, "` `", right,
                                                     "`) needs a token that is not in `vocab`"));
    }
    rules_[PairOf(first->second, second->second)] = {rank++, merged->second};
    joins_[static_cast<uint8_t>(left.back())].set(static_cast<uint8_t>(right.front()));
    if (left.starts_with("<0x") || right.starts_with("<0x")) literal = false;
  }
  if (!literal) joins_.fill(std::bitset<256>().set());
  return absl::OkStatus();
}

std::optional<int32_t> Bpe::Find(std::string_view token) const {
  const auto found = tokens_.find(absl::string_view(token.data(), token.size()));
  if (found == tokens_.end()) return std::nullopt;
  return found->second;
}

const Bpe::Rule* Bpe::RuleFor(int32_t left, int32_t right) const {
  const auto found = rules_.find(PairOf(left, right));
  return found == rules_.end() ? nullptr : &found->second;
}

std::optional<int32_t> Bpe::Whole(std::string_view word) const {
  return ignore_merges_ ? Find(word) : std::nullopt;
}

size_t Bpe::FirstPart(std::string_view word) const {
  if (byte_level_ && !rules_.empty()) return word.size();
  for (size_t at = 1; at < word.size(); ++at) {
    const auto byte = static_cast<uint8_t>(word[at]);
    if ((byte & 0xC0) != 0x80 && !joins_[static_cast<uint8_t>(word[at - 1])][byte]) return at;
  }
  return word.size();
}

void Bpe::AppendUnmerged(std::string_view word, std::vector<int32_t>& ids) const {
  bool after_unknown = false;
  for (size_t at = 0; at < word.size();) {
    const std::string_view unit = word.substr(at, byte_level_ ? 1 : CharacterLength(word, at));
    at += unit.size();
    if (const std::optional<int32_t> id = unit.size() > 1 ? Find(unit) : std::nullopt) {
      ids.push_back(*id);
      continue;
    }
    for (const char byte : unit) {
      const int32_t id = byte_tokens_[static_cast<uint8_t>(byte)];
      if (id != kNone) {
        ids.push_back(id);
      } else if (unknown_ && !(fuse_unknown_ && after_unknown)) {
        ids.push_back(*unknown_);
      }
      after_unknown = id == kNone;
    }
  }
}

void Bpe::Merge(std::string_view word, std::vector<int32_t>& ids) const {
  const size_t start = ids.size();
  AppendUnmerged(word, ids);
  const auto count = static_cast<int32_t>(ids.size() - start);
  if (count < 2) return;

  // A linked list in place: a merge keeps the left symbol and leaves kNone for the right one.
  int32_t* symbols = ids.data() + start;
  struct Link {
    int32_t previous;
    int32_t next;
  };
  std::vector<Link> links(count);
  // Rank and place of each pair that could merge when it was seen, the best and leftmost on top.
  std::vector<uint64_t> heap;
  heap.reserve(count);
  const auto rule_at = [&](int32_t left) -> const Rule* {
    if (left < 0 || symbols[left] == kNone || links[left].next == count) return nullptr;
    return RuleFor(symbols[left], symbols[links[left].next]);
  };
  const auto offer = [&](int32_t left) {
    if (const Rule* rule = rule_at(left)) {
      heap.push_back(PairOf(rule->rank, left));
      std::push_heap(heap.begin(), heap.end(), std::greater<>());
    }
  };
  for (int32_t i = 0; i < count; ++i) {
    links[i] = {i - 1, i + 1};
    offer(i);
  }
  while (!heap.empty()) {
    std::pop_heap(heap.begin(), heap.end(), std::greater<>());
    const uint64_t best = heap.back();
    heap.pop_back();
    const auto left = static_cast<int32_t>(best);
    const Rule* rule = rule_at(left);
    if (rule == nullptr || PairOf(rule->rank, left) != best) continue;
    const int32_t right = links[left].next;
    symbols[left] = rule->merged;
    symbols[right] = kNone;
    links[left].next = links[right].next;
    if (links[left].next != count) links[links[left].next].previous = left;
    offer(links[left].previous);
    offer(left);
  }
  ids.erase(std::remove(ids.begin() + start, ids.end(), kNone), ids.end());
}

}  // namespace octet
