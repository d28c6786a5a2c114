#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "common/files.h"
#include "worker/data/content_hash.h"

namespace octet {

// Reads a text file, however it was saved, in blocks of clean text: valid UTF-8 in whole
// characters, with no byte order mark and with "\n" for every line end.
class TextReader {
 public:
  static absl::StatusOr<TextReader> Open(const std::filesystem::path& path);

  // Appends the next block. Refuses what is not text, naming the cause.
  absl::Status ReadMore(std::string& text);

  bool done() const { return done_; }
  // Both of the file's own bytes, as far as they have been read.
  int64_t bytes_read() const { return bytes_read_; }
  std::string Hash() const { return hash_.Hex(); }

 private:
  enum class Encoding { kUtf8, kUtf16Little, kUtf16Big };

  absl::Status Recognize();
  // Each moves the whole characters of `undecoded_` to `text`, and fails at one that is invalid.
  bool DecodeUtf8(std::string& text);
  bool DecodeUtf16(std::string& text);
  void AppendWithPlainLineEnds(std::string_view decoded, std::string& text);

  std::filesystem::path path_;
  Descriptor file_;
  ContentHash hash_;
  Encoding encoding_ = Encoding::kUtf8;
  std::string undecoded_;
  int64_t bytes_read_ = 0;
  int64_t line_ = 1;
  bool after_return_ = false;
  bool done_ = false;
};

int64_t CountLineEnds(std::string_view text);

}  // namespace octet
