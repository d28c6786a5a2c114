#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace octet::jinja {

// Where a byte came from. Any other value is the caller's name for a part of its data.
using Origin = int32_t;
inline constexpr Origin kFromTemplate = -1;

// Valid UTF-8 whose bytes keep their origin through whatever a template does to them.
class Text {
 public:
  struct Run {
    size_t end;
    Origin origin;
  };

  Text() = default;
  explicit Text(std::string_view bytes, Origin origin = kFromTemplate) { Append(bytes, origin); }

  std::string_view bytes() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  // In order, none empty, and together all of the bytes.
  std::span<const Run> runs() const { return runs_; }
  // The runs from the one that holds byte `at`.
  std::span<const Run> RunsFrom(size_t at) const;

  void Append(std::string_view bytes, Origin origin = kFromTemplate);
  void Append(const Text& other, size_t begin = 0, size_t end = std::string::npos);
  Text Slice(size_t begin, size_t end = std::string::npos) const;

  // In linear time. npos if there is none.
  size_t Find(std::string_view part, size_t from = 0) const;

 private:
  std::string bytes_;
  std::vector<Run> runs_;
};

// The rest are Python's methods of `str`. A null `characters` or `separator` means white space,
// and a negative `limit` none.
bool IsSpace(char32_t character);
Text Strip(const Text& text, const Text* characters, bool left, bool right);
std::vector<Text> Split(const Text& text, const Text* separator, int64_t limit);
Text Replace(const Text& text, const Text& from, const Text& to, int64_t limit);

// kTitle starts a word after whatever is no letter. kTitleFilter, as Jinja's `title`, does so only
// after white space, a hyphen or an opening bracket.
enum class Case { kLower, kUpper, kCapitalize, kTitle, kTitleFilter };
Text ToCase(const Text& text, Case wanted);

}  // namespace octet::jinja
