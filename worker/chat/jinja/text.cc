#include "worker/chat/jinja/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>

#include "worker/chat/jinja/limits.h"
#include "worker/tokenizer/unicode.h"

namespace octet::jinja {
namespace {

// The end of the run of white space, or of other characters, that starts at `at`.
size_t Skip(std::string_view bytes, size_t at, bool space) {
  while (at < bytes.size() && IsSpace(CharacterAt(bytes, at)) == space) {
    at += CharacterLength(bytes, at);
  }
  return at;
}

bool EndsWord(int32_t character, Case wanted) {
  if (wanted == Case::kTitle) return utf8proc_toupper(character) == utf8proc_tolower(character);
  return wanted == Case::kTitleFilter &&
         (IsSpace(character) ||
          std::u32string_view(U"-({[<").find(character) != std::u32string_view::npos);
}

}  // namespace

std::span<const Text::Run> Text::RunsFrom(size_t at) const {
  return {std::ranges::upper_bound(runs_, at, {}, &Run::end), runs_.end()};
}

void Text::Append(std::string_view bytes, Origin origin) {
  if (bytes.empty()) return;
  const bool starts_run = runs_.empty() || runs_.back().origin != origin;
  Budget::Spend(bytes.size() + (starts_run ? kStepCost : 0));
  bytes_ += bytes;
  if (starts_run) runs_.push_back({0, origin});
  runs_.back().end = bytes_.size();
}

void Text::Append(const Text& other, size_t begin, size_t end) {
  for (const Run& run : other.RunsFrom(begin)) {
    if (begin >= end) return;
    Append(other.bytes().substr(begin, std::min(run.end, end) - begin), run.origin);
    begin = run.end;
  }
}

Text Text::Slice(size_t begin, size_t end) const {
  Budget::Spend(4 * kStepCost);
  Text slice;
  slice.Append(*this, begin, end);
  return slice;
}

size_t Text::Find(std::string_view part, size_t from) const {
  const void* found = memmem(bytes_.data() + from, size() - from, part.data(), part.size());
  const size_t at =
      found == nullptr ? std::string::npos : static_cast<const char*>(found) - bytes_.data();
  Budget::Spend((std::min(at, size()) - from + part.size()) / 4);
  return at;
}

bool IsSpace(char32_t character) {
  return IsWhiteSpace(character) || (character >= 0x1c && character <= 0x1f);
}

Text Strip(const Text& text, const Text* characters, bool left, bool right) {
  const std::string_view bytes = text.bytes();
  const auto goes = [&](size_t at) {
    Budget::Spend(2);
    if (characters == nullptr) return IsSpace(CharacterAt(bytes, at));
    return characters->Find(bytes.substr(at, CharacterLength(bytes, at))) != std::string::npos;
  };
  size_t begin = 0;
  size_t end = bytes.size();
  while (left && begin < end && goes(begin)) begin += CharacterLength(bytes, begin);
  while (right && begin < end && goes(CharacterStart(bytes, end - 1))) {
    end = CharacterStart(bytes, end - 1);
  }
  return text.Slice(begin, end);
}

std::vector<Text> Split(const Text& text, const Text* separator, int64_t limit) {
  std::vector<Text> parts;
  if (separator == nullptr) {
    Budget::Spend(text.size());
    for (size_t at = Skip(text.bytes(), 0, true); at < text.size();) {
      const size_t end = std::ssize(parts) == limit ? text.size() : Skip(text.bytes(), at, false);
      parts.push_back(text.Slice(at, end));
      at = Skip(text.bytes(), end, true);
    }
    return parts;
  }
  if (separator->size() == 0) Fail("an empty separator splits nothing");
  for (size_t at = 0;;) {
    const size_t end =
        std::ssize(parts) == limit ? std::string::npos : text.Find(separator->bytes(), at);
    parts.push_back(text.Slice(at, end));
    if (end == std::string::npos) return parts;
    at = end + separator->size();
  }
}

Text Replace(const Text& text, const Text& from, const Text& to, int64_t limit) {
  if (from.size() == 0) Fail("replacing an empty string is not supported");
  Text result;
  bool first = true;
  for (const Text& part : Split(text, &from, limit)) {
    if (!first) result.Append(to);
    result.Append(part);
    first = false;
  }
  return result;
}

Text ToCase(const Text& text, Case wanted) {
  Budget::Spend(4 * text.size());
  Text result;
  size_t at = 0;
  bool starts_word = true;
  for (const Text::Run& run : text.runs()) {
    std::string changed;
    for (; at < run.end; at += CharacterLength(text.bytes(), at)) {
      const auto character = static_cast<int32_t>(CharacterAt(text.bytes(), at));
      const bool upper = wanted == Case::kUpper || (wanted != Case::kLower && starts_word);
      AppendUtf8(upper ? utf8proc_toupper(character) : utf8proc_tolower(character), changed);
      starts_word = EndsWord(character, wanted);
    }
    result.Append(changed, run.origin);
  }
  return result;
}

}  // namespace octet::jinja
