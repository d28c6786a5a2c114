#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

#include "octet/v1/job_spec.pb.h"
#include "tests/testing/bytes.h"
#include "tests/testing/fixtures.h"
#include "worker/data/prepare.h"
#include "worker/tokenizer/tokenizer.h"

namespace octet {

using testing::Repeated;

using Ids = std::vector<int32_t>;
using Rows = std::vector<Ids>;
using Texts = std::vector<std::string>;

inline constexpr int32_t kEos = 256;

// The ids or the labels of every sample.
inline Rows RowsOf(const Dataset& dataset, bool want_labels) {
  Rows rows;
  for (int64_t sample = 0; sample < dataset.size(); ++sample) {
    Ids ids(dataset.Length(sample));
    Ids labels(ids.size());
    dataset.Read(sample, ids, labels);
    rows.push_back(want_labels ? labels : ids);
  }
  return rows;
}

inline Rows IdsOf(const Dataset& dataset) { return RowsOf(dataset, false); }
inline Rows LabelsOf(const Dataset& dataset) { return RowsOf(dataset, true); }

// The documents that the byte tokenizer made these samples of, less the EOS.
inline Texts TextsOf(const Dataset& dataset) {
  Texts texts;
  for (const Ids& ids : IdsOf(dataset)) texts.emplace_back(ids.begin(), ids.end() - 1);
  return texts;
}

inline std::string JsonLines(const std::string& prefix, int count) {
  std::string lines;
  for (int i = 0; i < count; ++i) lines += R"({"text": ")" + prefix + std::to_string(i) + "\"}\n";
  return lines;
}

// Prepares data from a scratch folder, with a cache of its own and the byte tokenizer.
class DataFixture : public ::testing::Test {
 protected:
  DataFixture() { setenv("OCTET_CACHE", cache_.path().c_str(), 1); }

  absl::StatusOr<TrainingData> PrepareFrom(const std::vector<std::string>& sources) {
    data_.mutable_train()->Assign(sources.begin(), sources.end());
    tokenised_ = false;
    return PrepareData(spec_, settings_, [&](const std::string& activity, auto, auto, auto&) {
      tokenised_ |= activity == "tokenising";
    });
  }

  absl::StatusOr<TrainingData> Prepare(const std::string& name, const std::string& content) {
    return PrepareFrom({folder_.Write(name, content)});
  }

  Rows SamplesOf(const std::string& name, const std::string& content) {
    const auto data = Prepare(name, content);
    EXPECT_EQ(data.status(), absl::OkStatus());
    return data.ok() ? IdsOf(*data->train) : Rows();
  }

  // The refusal stands in for the texts, so that a failed comparison shows it.
  Texts Read(const std::string& name, const std::string& content) {
    const auto data = Prepare(name, content);
    return data.ok() ? TextsOf(*data->train) : Texts{data.status().ToString()};
  }

  std::unique_ptr<Tokenizer> UseTokenizer(const std::string& kind) {
    settings_.tokenizer = testing::SourcePath("tests/worker/tokenizer/golden/" + kind + ".json");
    settings_.vocab_size = 1000;
    return *Tokenizer::Load(settings_.tokenizer);
  }

  std::vector<std::filesystem::path> Cached(const std::string& extension) const {
    std::vector<std::filesystem::path> files;
    for (const auto& entry : std::filesystem::directory_iterator(cache_.path() / "tokens")) {
      if (entry.path().extension() == extension) files.push_back(entry.path());
    }
    return files;
  }

  testing::ScratchFolder folder_;
  testing::ScratchFolder cache_;
  v1::JobSpec spec_;
  v1::DataSpec& data_ = *spec_.mutable_data();
  DataSettings settings_{.seq_len = 64, .vocab_size = 128'001, .tokenizer = "bytes", .threads = 2};
  // Whether the last call of PrepareFrom missed the cache.
  bool tokenised_ = false;
};

}  // namespace octet
