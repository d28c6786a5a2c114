#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "common/progress.h"
#include "common/status.h"
#include "worker/data/dataset.h"
#include "worker/data/token_file.h"

namespace octet {

class Tokenizer;

namespace v1 {
class DataSpec;
class JobSpec;
}  // namespace v1

// What the data depends on besides the spec.
struct DataSettings {
  int32_t seq_len = 0;
  int64_t vocab_size = 0;
  // The model config's. The first ends each document if the tokenizer names no EOS.
  std::vector<int32_t> eos_token_ids;
  // A local folder or file, or "bytes". Loaded only if text is met.
  std::filesystem::path tokenizer;
  int threads = 1;
  // What LoadTokenizer gave, if the caller has it already.
  std::shared_ptr<const Tokenizer> loaded_tokenizer;
};

absl::StatusOr<std::shared_ptr<const Tokenizer>> LoadTokenizer(const DataSettings& settings);

struct DataFile {
  std::filesystem::path path;
  // Of the content: XXH3, as 32 hexadecimal digits.
  std::string hash;
};

struct TrainingData {
  // Never empty.
  std::unique_ptr<Dataset> train;
  // Null if the spec asks for no evaluation.
  std::unique_ptr<Dataset> eval;
  // The training files, the evaluation files, and then `data.chat_template`.
  std::vector<DataFile> files;
  // Of the training files.
  DataCounts counts;
  // What was cut, dropped or left out, as lines for the log.
  std::vector<std::string> notices;
};

// Finds, checks and tokenises the data of a spec that has its defaults, or takes the tokens from
// the cache. Every fault in the data shows here, so that reading a sample cannot fail. `progress`
// may be empty.
absl::StatusOr<TrainingData> PrepareData(const v1::JobSpec& spec, const DataSettings& settings,
                                         const ProgressFn& progress);

}  // namespace octet
