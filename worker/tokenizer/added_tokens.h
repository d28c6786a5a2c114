#pragma once

#include <bitset>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace octet {

// A token that is looked for in the text before the text is split into words.
struct AddedToken {
  std::string content;
  int32_t id = 0;
  // Matches only where no word character touches it.
  bool single_word = false;
  // Swallows the white space before it, or after it.
  bool lstrip = false;
  bool rstrip = false;
};

class AddedTokens {
 public:
  struct Match {
    size_t begin;
    size_t end;
    int32_t id;
  };

  AddedTokens() = default;
  explicit AddedTokens(std::vector<AddedToken> tokens);

  // The leftmost, longest matches, with the white space that they swallow.
  std::vector<Match> Find(std::string_view text) const;

 private:
  const AddedToken* LongestPrefixOf(std::string_view text) const;

  // Sorted by content.
  std::vector<AddedToken> tokens_;
  std::bitset<256> first_bytes_;
};

}  // namespace octet
