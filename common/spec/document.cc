#include "common/spec/document.h"

#include <fcntl.h>
#include <unistd.h>
#include <utf8proc.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <map>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/files.h"
#include "common/printable.h"

namespace octet {
namespace {

using Kind = DocumentNode::Kind;

constexpr size_t kLargestFile = 1 << 20;
constexpr size_t kDeepestNesting = 32;

// Builds nodes from the parser's events. It stops the parser as the parser stops itself, by
// throwing YAML::ParserException.
class TreeBuilder : public YAML::EventHandler {
 public:
  const DocumentNode& root() const { return root_; }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    Open(Kind::kNull, mark, anchor);
    Close();
  }
  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& value) override {
    Open(Kind::kScalar, mark, anchor);
    open_.back().first.text = value;
    Close();
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    if (open_.empty() || !anchors_.contains(anchor)) {
      throw YAML::ParserException(mark, "an alias refers to a value that contains it");
    }
    open_.back().first.children.push_back(anchors_[anchor]);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    Open(Kind::kList, mark, anchor);
  }
  void OnSequenceEnd() override { Close(); }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    Open(Kind::kMap, mark, anchor);
  }
  void OnMapEnd() override { Close(); }

 private:
  void Open(Kind kind, const YAML::Mark& mark, YAML::anchor_t anchor) {
    if (open_.size() >= kDeepestNesting) throw YAML::ParserException(mark, "nested too deeply");
    if (++nodes_ > kLargestFile) throw YAML::ParserException(mark, "too many values");
    open_.emplace_back(DocumentNode{.kind = kind, .line = mark.line + 1}, anchor);
  }

  void Close() {
    auto [node, anchor] = std::move(open_.back());
    open_.pop_back();
    if (open_.empty()) {
      root_ = std::move(node);
      return;
    }
    auto shared = std::make_shared<const DocumentNode>(std::move(node));
    if (anchor != YAML::NullAnchor) anchors_[anchor] = shared;
    open_.back().first.children.push_back(std::move(shared));
  }

  DocumentNode root_;
  size_t nodes_ = 0;
  std::vector<std::pair<DocumentNode, YAML::anchor_t>> open_;
  std::map<YAML::anchor_t, std::shared_ptr<const DocumentNode>> anchors_;
};

bool IsSurrogatePair(int high, int low) { return high >> 10 == 0x36 && low >> 10 == 0x37; }
int JoinSurrogates(int high, int low) { return 0x10000 + ((high & 0x3ff) << 10) + (low & 0x3ff); }

// UTF-16 is known by its byte order mark.
std::string ToUtf8(const std::string& bytes) {
  if (bytes.starts_with("\xEF\xBB\xBF")) return bytes.substr(3);
  const bool little = bytes.starts_with("\xFF\xFE");
  if (!little && !bytes.starts_with("\xFE\xFF")) return bytes;
  const auto unit = [&](size_t at) {
    const int first = static_cast<uint8_t>(bytes[at]);
    const int second = static_cast<uint8_t>(bytes[at + 1]);
    return little ? second << 8 | first : first << 8 | second;
  };
  std::string text;
  for (size_t at = 2; at + 1 < bytes.size(); at += 2) {
    int point = unit(at);
    if (at + 3 < bytes.size() && IsSurrogatePair(point, unit(at + 2))) {
      at += 2;
      point = JoinSurrogates(point, unit(at));
    }
    std::array<utf8proc_uint8_t, 4> encoded{};
    const utf8proc_ssize_t length = utf8proc_encode_char(point, encoded.data());
    text.append(encoded.begin(), encoded.begin() + length);
  }
  return text;
}

// JSON escapes a character past U+FFFF as two halves, which YAML does not allow.
void JoinEscapedSurrogates(std::string& json) {
  const auto escape = [&](size_t at) {
    int unit = 0;
    if (at + 6 <= json.size() && json.compare(at, 2, "\\u") == 0) {
      std::from_chars(&json[at + 2], &json[at + 6], unit, 16);
    }
    return unit;
  };
  for (size_t at = json.find('\\'); at != std::string::npos; at = json.find('\\', at + 2)) {
    if (IsSurrogatePair(escape(at), escape(at + 6))) {
      json.replace(at, 12, absl::StrFormat("\\U%08X", JoinSurrogates(escape(at), escape(at + 6))));
    }
  }
}

// What is wrong with a line that only looks right, as after a paste from a web page, or null. The
// parser would blame something else, or put the value in the wrong section.
const char* FindHiddenFault(std::string_view line, bool is_json) {
  constexpr std::string_view kNoBreakSpace = "\u00A0";
  const size_t indent = std::min(line.find_first_not_of(" \t"), line.size());
  const std::string_view rest = line.substr(indent);
  if (rest.empty() || rest.starts_with('#')) return nullptr;
  if (!is_json && line.find('\t') < indent) return "is indented with a tab; YAML needs spaces";
  if (rest.starts_with("```")) return "is a Markdown fence; remove it";
  if (rest.starts_with("// ")) return "is a comment in the style of C; start it with # instead";
  const size_t after_key = std::min(rest.find_first_of(":-"), rest.size() - 1) + 1;
  if (rest.starts_with(kNoBreakSpace) || rest.substr(after_key).starts_with(kNoBreakSpace)) {
    return "has a no-break space (U+00A0); type an ordinary space in its place";
  }
  return nullptr;
}

}  // namespace

absl::StatusOr<DocumentNode> ParseDocument(std::string text, const std::string& source) {
  const auto refuse = [&](int line, const std::string& message) {
    return absl::InvalidArgumentError(absl::StrCat(source, ":", line, ": ", message));
  };
  if (text.find('\0') != std::string::npos) {
    return refuse(1, "this is not text; save the job spec as YAML or JSON in UTF-8");
  }
  absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &text);
  // The parser overlooks a quote that is never closed if the text ends with a line break.
  absl::StripTrailingAsciiWhitespace(&text);
  const size_t start = text.find_first_not_of(" \t\n");
  const bool is_json = start != std::string::npos && text[start] == '{';
  if (is_json) JoinEscapedSurrogates(text);
  std::istringstream lines(text);
  int number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    if (const char* fault = FindHiddenFault(line, is_json)) {
      return refuse(number, absl::StrCat("this line ", fault));
    }
  }

  try {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    TreeBuilder first;
    TreeBuilder second;
    parser.HandleNextDocument(first);
    if (parser.HandleNextDocument(second) && (second.root().kind != Kind::kNull || parser)) {
      return refuse(second.root().line, "more follows the end of the job spec; keep one a file");
    }
    return first.root();
  } catch (const YAML::Exception& error) {
    return refuse(std::max(error.mark.line, 0) + 1,
                  absl::StrCat("not valid YAML or JSON (", Printable(error.msg),
                               "); check the indentation, quotes and brackets up to here"));
  }
}

absl::StatusOr<DocumentNode> ReadDocument(const std::filesystem::path& path) {
  OCTET_ASSIGN_OR_RETURN(const Descriptor file, Descriptor::Open(path, O_RDONLY));
  std::string bytes;
  std::array<char, 1 << 14> buffer{};
  while (bytes.size() <= kLargestFile) {
    const ssize_t count = read(file.get(), buffer.data(), buffer.size());
    if (count == 0) return ParseDocument(ToUtf8(bytes), path.string());
    if (count > 0) bytes.append(buffer.data(), count);
    if (count < 0 && errno != EINTR) return FileError("read", path);
  }
  return absl::InvalidArgumentError(
      absl::StrCat(path.string(), " is over 1 MiB, too large for a job spec; check the path"));
}

}  // namespace octet
