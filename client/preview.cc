#include <algorithm>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "client/commands.h"
#include "client/execute.h"
#include "client/follow.h"
#include "client/text.h"
#include "client/watch/style.h"
#include "common/printable.h"
#include "common/spec/json.h"
#include "common/spec/reader.h"

namespace octet::client {
namespace {

constexpr int32_t kIgnoredLabel = -100;

std::string FormatSample(const v1::PreviewSample& sample, int number, const Style& style) {
  const auto& labels = sample.labels();
  // Nothing predicts the first token.
  const int64_t targets = std::count_if(labels.begin() + !labels.empty(), labels.end(),
                                        [](int32_t label) { return label != kIgnoredLabel; });
  std::string text =
      absl::StrCat("--- sample ", number, sample.has_side() ? ", " + sample.side() : "", ": ",
                   FormatCount(labels.size()), " tokens, ", FormatCount(targets), " trained on\n");
  if (sample.pieces().empty()) {
    absl::StrAppend(&text, "input_ids: ", absl::StrJoin(sample.input_ids(), " "),
                    "\nlabels: ", absl::StrJoin(labels, " "));
  }
  for (const v1::Piece& piece : sample.pieces()) {
    const std::string shown = Printable(piece.text());
    text += piece.target() ? style.Paint(Style::kGreen, "\u27e6" + shown + "\u27e7") : shown;
  }
  return text + "\n";
}

std::string FormatPreview(const v1::Preview& preview, const Style& style) {
  std::string text;
  int number = 0;
  for (const v1::PreviewSample& sample : preview.samples()) {
    if (sample.side() != "rejected") ++number;
    text += FormatSample(sample, number, style);
  }
  std::vector<Row> rows;
  for (const v1::NamedCount& count : preview.counts()) {
    rows.push_back({absl::StrReplaceAll(count.name(), {{"_", " "}}), FormatCount(count.count())});
  }
  text += "--- all of data.train\n" + FormatTable(rows);
  for (const std::string& notice : preview.notices()) text += PlainText(notice) + "\n";
  return text;
}

}  // namespace

absl::StatusOr<ExitStatus> Preview(const Arguments& arguments) {
  OCTET_ASSIGN_OR_RETURN(const v1::JobSpec spec, LoadSpec(arguments.job, arguments.overrides));
  v1::Task task;
  task.mutable_preview()->set_samples(arguments.samples);
  Console console;
  OCTET_ASSIGN_OR_RETURN(const v1::Job job, RunTask(arguments, spec, task, console));
  if (!job.has_preview()) return ReportOutcome(job, arguments.json, console);
  console.ClearLive();
  std::cout << (arguments.json ? ToJson(job.preview()) + "\n"
                               : FormatPreview(job.preview(), Style::OfStandardOutput()));
  return ExitStatus::kDone;
}

}  // namespace octet::client
