#include "worker/chat/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "worker/chat/jinja/limits.h"
#include "worker/chat/jinja/text.h"
#include "worker/tokenizer/unicode.h"

namespace octet::jinja {
namespace {

using Kind = Token::Kind;
constexpr size_t kNone = std::string_view::npos;

std::string_view WithoutLastSpace(std::string_view text) {
  return text.substr(0, Strip(Text(text), nullptr, false, true).size());
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Token> Run() {
    while (!rest_.empty()) {
      ReadText();
      if (rest_.starts_with("{#")) {
        SkipComment();
      } else if (!rest_.empty()) {
        ReadTag();
      }
    }
    Add(Kind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  [[noreturn]] void Stop(const std::string& message) const { throw Error{message, line_}; }

  void Add(Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }

  std::string_view Take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    line_ += std::ranges::count(taken, '\n');
    if (!taken.empty()) at_line_start_ = taken.back() == '\n';
    return taken;
  }

  bool Skip(std::string_view text) { return rest_.starts_with(text) && !Take(text.size()).empty(); }

  char At(size_t i) const { return i < rest_.size() ? rest_[i] : '\0'; }

  void SkipSpace() {
    while (!rest_.empty() && IsSpace(CharacterAt(rest_, 0))) Take(CharacterLength(rest_, 0));
  }

  void ReadText() {
    size_t end = rest_.find('{');
    while (end != kNone && std::string_view("{%#").find(At(end + 1)) == kNone) {
      end = rest_.find('{', end + 1);
    }
    const bool starts_line = at_line_start_;
    std::string_view text = Take(end);
    if (At(2) == '-') {
      text = WithoutLastSpace(text);
    } else if (!rest_.empty() && At(1) != '{' && At(2) != '+') {
      const size_t line = text.rfind('\n') + 1;
      if ((line > 0 || starts_line) && WithoutLastSpace(text.substr(line)).empty()) {
        text = text.substr(0, line);
      }
    }
    if (!text.empty()) Add(Kind::kText, text);
  }

  void SkipOpening() { Take(At(2) == '-' || At(2) == '+' ? 3 : 2); }

  // Takes the end of a tag, and the white space that it removes.
  bool SkipClosing(const std::string& closing) {
    const bool is_block = closing != "}}";
    if (Skip("-" + closing)) {
      SkipSpace();
    } else if (Skip(closing)) {
      if (is_block) Skip("\n");
    } else {
      return is_block && Skip("+" + closing);
    }
    return true;
  }

  void SkipComment() {
    SkipOpening();
    if (rest_.find("#}") == kNone) Stop("a comment has no end");
    while (!SkipClosing("#}")) Take(1);
  }

  void ReadTag() {
    const std::string closing = At(1) == '{' ? "}}" : "%}";
    Add(Kind::kSymbol, rest_.substr(0, 2));
    SkipOpening();
    int open_braces = 0;
    for (SkipSpace(); open_braces > 0 || !SkipClosing(closing); SkipSpace()) {
      if (rest_.empty()) Stop("a tag lacks its `" + closing + "`");
      open_braces += (At(0) == '{') - (At(0) == '}');
      ReadToken();
    }
    Add(Kind::kSymbol, closing);
  }

  void ReadToken() {
    if (At(0) == '"' || At(0) == '\'') return ReadString();
    if (absl::ascii_isdigit(At(0))) return ReadNumber();
    size_t size = 0;
    while (absl::ascii_isalnum(At(size)) || At(size) == '_') ++size;
    if (size > 0) return Add(Kind::kName, Take(size));
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (Skip(pair)) return Add(Kind::kSymbol, pair);
    }
    Add(Kind::kSymbol, Take(CharacterLength(rest_, 0)));
  }

  void ReadNumber() {
    const auto digits_end = [&](size_t at) {
      while (absl::ascii_isdigit(At(at))) ++at;
      return at;
    };
    size_t size = digits_end(0);
    // In `a.0.1` the numbers are indices.
    if (tokens_.back().kind != Kind::kSymbol || tokens_.back().text != ".") {
      if (At(size) == '.' && absl::ascii_isdigit(At(size + 1))) size = digits_end(size + 1);
      const size_t exponent = size + (At(size + 1) == '-' || At(size + 1) == '+' ? 2 : 1);
      if (absl::ascii_tolower(At(size)) == 'e' && absl::ascii_isdigit(At(exponent))) {
        size = digits_end(exponent);
      }
    }
    Add(Kind::kNumber, Take(size));
  }

  void ReadString() {
    const std::string_view quote = Take(1);
    std::string text;
    while (!Skip(quote)) {
      if (rest_.empty()) Stop("a string has no end");
      if (Skip("\\")) {
        ReadEscape(text);
      } else {
        text += Take(1);
      }
    }
    Add(Kind::kString, text);
  }

  void ReadEscape(std::string& text) {
    constexpr std::string_view kLetters = "ntrabfv\\'\"";
    constexpr std::string_view kMeanings = "\n\t\r\a\b\f\v\\'\"";
    if (Skip("\n")) return;
    if (const size_t known = kLetters.find(At(0)); known != kNone) {
      text += kMeanings[known];
      Take(1);
      return;
    }
    if (At(0) == 'N' || (At(0) >= '0' && At(0) <= '7')) {
      Stop("the escape `\\" + std::string(1, At(0)) + "` is not supported");
    }
    const size_t size = Skip("x") ? 2 : Skip("u") ? 4 : Skip("U") ? 8 : 0;
    if (size == 0) {
      text += '\\';
      return;
    }
    const std::string_view digits = Take(size);
    uint32_t character = 0;
    const auto parsed = std::from_chars(digits.begin(), digits.end(), character, 16);
    if (digits.size() < size || parsed.ptr != digits.end() || character > 0x10ffff ||
        (character >= 0xd800 && character < 0xe000)) {
      Stop("an escape in a string is not a character");
    }
    AppendUtf8(character, text);
  }

  std::string_view rest_;
  std::vector<Token> tokens_;
  int line_ = 1;
  bool at_line_start_ = true;
};

}  // namespace

std::vector<Token> Lex(std::string_view source) {
  std::string plain =
      absl::StrReplaceAll({source.data(), source.size()}, {{"\r\n", "\n"}, {"\r", "\n"}});
  if (plain.ends_with('\n')) plain.pop_back();
  return Lexer(plain).Run();
}

}  // namespace octet::jinja
