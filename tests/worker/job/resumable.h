#pragma once

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "absl/strings/str_split.h"
#include "common/files.h"
#include "tests/testing/fixtures.h"
#include "tests/worker/job/outcome.h"
#include "worker/checkpoint/checkpoint_folder.h"

namespace octet::testing {

// A small job that is run in attempts, and what they leave in named output folders.
class Resumable : public ::testing::Test {
 protected:
  using Settings = std::vector<std::string>;

  Resumable() { setenv("OCTET_CACHE", Path("cache").c_str(), 1); }

  std::filesystem::path Path(const std::string& name) const { return scratch_.path() / name; }

  // The next attempt, with `settings_` and then `more`.
  v1::RankStart NextStart(const std::string& folder, const Settings& more = {},
                          const std::string& nodes = "a") {
    Settings all = settings_;
    all.push_back("output_dir=" + Path(folder).string());
    all.insert(all.end(), more.begin(), more.end());
    v1::RankStart start = StartOf(job_, all, nodes);
    start.set_job_id("job");
    start.set_attempt(++attempts_);

    return start;
  }

  // Without their times, which alone may differ between runs.
  std::vector<nlohmann::json> Metrics(const std::string& folder) const {
    const std::string text = ReadFile(Path(folder) / "metrics.jsonl").value();
    std::vector<nlohmann::json> lines;
    for (const absl::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
      lines.emplace_back(nlohmann::json::parse(line)).erase("seconds");
    }
    return lines;
  }

  std::vector<int64_t> Saved(const std::string& folder) const {
    return CheckpointFolder(Path(folder)).Steps().value();
  }

  // Bit for bit: each step's line, the export, and the last checkpoint with its moments and scales.
  void ExpectSameRun(const std::string& folder, const std::string& reference) const {
    EXPECT_EQ(Metrics(folder), Metrics(reference));
    const std::string last = "checkpoints/step-" + std::to_string(Saved(reference).back());
    for (const std::string& file :
         {std::string("model/model.safetensors"), last + "/manifest.json"}) {
      EXPECT_TRUE(ReadFile(Path(folder) / file).value() == ReadFile(Path(reference) / file).value())
          << file;
    }
  }

  ScratchFolder scratch_;
  std::filesystem::path job_ = SourcePath("tests/golden/qwen2/job.yaml");
  Settings settings_ = {"data.shuffle=true", "checkpoint.every_steps=4",
                        "training.micro_batch_tokens=64"};
  int attempts_ = 0;
};

}  // namespace octet::testing
