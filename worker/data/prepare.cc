#include "worker/data/prepare.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "octet/v1/job_spec.pb.h"
#include "worker/data/cache.h"
#include "worker/data/held_out.h"
#include "worker/data/permutation.h"
#include "worker/data/sources.h"
#include "worker/data/synthetic.h"

namespace octet {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> Describe(const DataCounts& counts, int32_t seq_len) {
  std::vector<std::string> lines;
  const auto note = [&](int64_t count, const std::string& verb, const std::string& noun,
                        const std::string& rest) {
    if (count > 0)
      lines.push_back(absl::StrCat(verb, " ", count, " ", noun, count == 1 ? "" : "s", rest));
  };
  note(counts.cut_rows, "cut", "row",
       absl::StrCat(" to data.seq_len (", seq_len, "), losing ", counts.cut_tokens,
                    counts.cut_tokens == 1 ? " token" : " tokens"));
  note(counts.rows_without_targets, "dropped", "row",
       absl::StrCat(" with no target after the first token and within data.seq_len (", seq_len,
                    ")"));
  note(counts.empty_documents, "dropped", "empty document", "");
  note(counts.lone_ends, "dropped the EOS of", "document",
       ", where it would have been a sample of one token");
  note(counts.padded_rows, "removed the padding that attention_mask marks from", "row", "");
  return lines;
}

// Loads the files under the spec's `field`, and adds them and their notices to `data`.
absl::StatusOr<std::unique_ptr<TokenFile>> Load(const std::string& field,
                                                const std::vector<std::string>& sources,
                                                const fs::path& output_dir,
                                                const DataSettings& settings,
                                                const ProgressFn& progress, TrainingData& data) {
  std::vector<std::string> notices;
  const auto paths = FindDataFiles(sources, output_dir, notices);
  if (!paths.ok()) return At(field, paths.status());
  OCTET_ASSIGN_OR_RETURN(Corpus corpus, LoadCorpus(*paths, settings, progress));
  const std::vector<std::string> losses = Describe(corpus.tokens->counts(), settings.seq_len);
  if (corpus.tokens->size() == 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        field, ": no sample is left of ", absl::StrJoin(sources, ", "), ": ",
        losses.empty() ? "it is empty" : absl::StrJoin(losses, "; "),
        corpus.tokens->counts().rows_without_targets > 0 ? "; check `labels`, or raise data.seq_len"
                                                         : "; give files with text in them"));
  }
  notices.insert(notices.end(), losses.begin(), losses.end());

  std::set<std::string> trained_on;
  for (const DataFile& file : data.files) trained_on.insert(file.hash);
  for (DataFile& file : corpus.files) {
    if (trained_on.contains(file.hash))
      notices.push_back(file.path.string() + " is also trained on");
    data.files.push_back(std::move(file));
  }
  for (const std::string& notice : notices)
    data.notices.push_back(absl::StrCat(field, ": ", notice));
  return std::move(corpus.tokens);
}

void MakeSynthetic(const v1::JobSpec& spec, const DataSettings& settings, TrainingData& data) {
  const auto make = [&](int64_t size, DataStream stream) {
    return std::make_unique<SyntheticDataset>(size, settings.seq_len, settings.vocab_size,
                                              StreamKey(spec.training().seed(), stream));
  };
  const v1::TrainingSpec& training = spec.training();
  const int64_t step_samples =
      std::max<int64_t>(1, training.has_batch_tokens() ? training.batch_tokens() / settings.seq_len
                                                       : training.batch_samples());
  // A whole number of steps, so that each is full.
  const int64_t size =
      step_samples * std::clamp<int64_t>(training.steps(), 1, INT64_MAX / step_samples);
  data.train = make(size, DataStream::kSyntheticTrain);
  if (const double fraction = spec.data().eval_fraction(); fraction > 0) {
    data.eval = make(std::max<int64_t>(1, std::llround(static_cast<double>(size) * fraction)),
                     DataStream::kSyntheticEval);
  }
}

absl::Status SplitOffEval(std::unique_ptr<TokenFile> all, const v1::JobSpec& spec,
                          TrainingData& data) {
  const int64_t size = all->size();
  if (size < 2) {
    return absl::InvalidArgumentError(
        "data.eval_fraction: the data makes one sample, so none can be held out; add data, lower "
        "data.seq_len, or remove data.eval_fraction");
  }
  HeldOutSplit split = HoldOut(std::move(all), spec.data().eval_fraction(), spec.training().seed());
  data.train = std::move(split.train);
  data.eval = std::move(split.eval);
  data.notices.push_back(absl::StrCat(
      "data.eval_fraction: held out ", data.eval->size(), " of ", size, " samples, ",
      split.by_document ? "by document" : "by sample, as there are too few documents"));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TrainingData> PrepareData(const v1::JobSpec& spec, const DataSettings& settings,
                                         const ProgressFn& progress) {
  if (settings.seq_len < 2) {
    return absl::InvalidArgumentError("data.seq_len: a sample needs two tokens; set 2 or more");
  }
  TrainingData data;
  const auto load = [&](const std::string& field, const auto& sources) {
    return Load(field, {sources.begin(), sources.end()}, spec.output_dir(), settings, progress,
                data);
  };
  if (spec.data().synthetic()) {
    MakeSynthetic(spec, settings, data);
  } else if (spec.data().eval_fraction() > 0 && spec.data().eval().empty()) {
    OCTET_ASSIGN_OR_RETURN(auto all, load("data.train", spec.data().train()));
    OCTET_RETURN_IF_ERROR(SplitOffEval(std::move(all), spec, data));
  } else {
    OCTET_ASSIGN_OR_RETURN(data.train, load("data.train", spec.data().train()));
  }
  if (!spec.data().eval().empty()) {
    OCTET_ASSIGN_OR_RETURN(data.eval, load("data.eval", spec.data().eval()));
  }
  return data;
}

}  // namespace octet
