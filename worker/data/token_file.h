#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "common/files.h"
#include "worker/data/content_hash.h"
#include "worker/data/dataset.h"

// A token file holds, in this machine's byte order: the 32-bit words of all samples, one
// SampleRecord a sample, a TokenFileFooter, and the ContentHash of all that in hexadecimal.
namespace octet {

// What happened to the data on its way to becoming samples.
struct DataCounts {
  // Documents and rows that gave at least one sample.
  int64_t documents = 0;
  int64_t empty_documents = 0;
  // Documents whose last piece would have been the EOS alone, which predicts nothing.
  int64_t lone_ends = 0;
  int64_t cut_rows = 0;
  int64_t cut_tokens = 0;
  int64_t rows_without_targets = 0;
  int64_t padded_rows = 0;
};

struct SampleRecord {
  // The number of words before the sample's ids. Its labels, if it has any, follow them.
  int64_t start = 0;
  int32_t length = 0;
  uint16_t has_labels = 0;
  uint16_t starts_document = 0;
};

struct TokenFileFooter {
  int64_t words = 0;
  int64_t samples = 0;
  DataCounts counts;
};

// A token file, mapped.
class TokenFile final : public Dataset {
 public:
  // Fails if the file is missing, cut short or changed in any byte.
  static absl::StatusOr<std::unique_ptr<TokenFile>> Open(const std::filesystem::path& path);

  int64_t size() const override { return footer_.samples; }
  int32_t Length(int64_t sample) const override { return RecordOf(sample).length; }
  void Read(int64_t sample, std::span<int32_t> input_ids, std::span<int32_t> labels) const override;

  bool StartsDocument(int64_t sample) const { return RecordOf(sample).starts_document != 0; }
  const DataCounts& counts() const { return footer_.counts; }

 private:
  SampleRecord RecordOf(int64_t sample) const;

  MappedFile file_;
  TokenFileFooter footer_;
};

// Writes a token file in constant memory.
class TokenFileWriter {
 public:
  static absl::StatusOr<TokenFileWriter> Create(const std::filesystem::path& path);

  // `labels` is empty where they equal the ids.
  absl::Status Add(std::span<const int32_t> input_ids, std::span<const int32_t> labels,
                   bool starts_document);
  absl::Status Finish(const DataCounts& counts);

 private:
  absl::Status Flush();
  absl::Status Write(std::string_view bytes);

  std::filesystem::path path_;
  Descriptor file_;
  // A file with no name, where the records wait for the last word.
  Descriptor records_file_;
  std::string words_;
  std::string records_;
  ContentHash hash_;
  TokenFileFooter footer_;
};

}  // namespace octet
