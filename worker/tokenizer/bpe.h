#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/status.h"

namespace octet {

// How SentencePiece spells a space.
inline constexpr std::string_view kSpaceMark = "\xe2\x96\x81";

// The `model` of a tokenizer.json.
struct BpeDefinition {
  absl::flat_hash_map<std::string, int32_t> vocabulary;
  // Best first.
  std::vector<std::pair<std::string, std::string>> merges;
  // True: words start as bytes. False: as characters, and as `<0xNN>` where those are unknown.
  bool byte_level = false;
  // A word that is in the vocabulary is that token, whatever the merges say.
  bool ignore_merges = false;
  // Stands for a byte that a byte-level vocabulary lacks. With none, the byte is left out.
  std::optional<int32_t> unknown;
  bool fuse_unknown = false;
};

// Byte-pair encoding of single words. Safe to share between threads.
class Bpe {
 public:
  static absl::StatusOr<Bpe> Create(const BpeDefinition& definition);

  // The token that the whole of `word` is under `ignore_merges`.
  std::optional<int32_t> Whole(std::string_view word) const;

  // The length of the shortest start of `word` that no merge can join to the rest. SentencePiece
  // models take a whole text as one word, and this breaks it into parts small enough to cache.
  size_t FirstPart(std::string_view word) const;

  // Appends the tokens of `word`, which is under 2 GiB, in time n log n.
  void Merge(std::string_view word, std::vector<int32_t>& ids) const;

  // The bytes that a token stands for, with SentencePiece's mark as a space.
  std::string_view Spelling(int32_t id) const;

 private:
  struct Rule {
    int32_t rank;
    int32_t merged;
  };
  static constexpr int32_t kNone = -1;

  absl::Status AddTokens(const BpeDefinition& definition);
  absl::Status AddRules(const BpeDefinition& definition);
  std::optional<int32_t> Find(std::string_view token) const;
  const Rule* RuleFor(int32_t left, int32_t right) const;
  void AppendUnmerged(std::string_view word, std::vector<int32_t>& ids) const;

  bool byte_level_ = false;
  bool ignore_merges_ = false;
  std::optional<int32_t> unknown_;
  bool fuse_unknown_ = false;
  // By the bytes of text that each stands for.
  absl::flat_hash_map<std::string, int32_t> tokens_;
  absl::flat_hash_map<int32_t, std::string> spellings_;
  std::array<int32_t, 256> byte_tokens_{};
  absl::flat_hash_map<uint64_t, Rule> rules_;
  // [a][b]: some merge joins a token that ends in byte a to one that starts with byte b.
  std::array<std::bitset<256>, 256> joins_;
};

}  // namespace octet
