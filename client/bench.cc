#include "client/bench.h"

#include <functional>
#include <iostream>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "client/commands.h"
#include "client/execute.h"
#include "client/follow.h"
#include "client/text.h"
#include "common/spec/json.h"
#include "common/spec/reader.h"

namespace octet::client {
namespace {

// A smaller gain is within the noise of a few steps.
constexpr double kLeastGain = 1.02;

std::string Verdict(const v1::BenchRun& bf16, const v1::BenchRun& fp8) {
  for (const v1::BenchRun* run : {&bf16, &fp8}) {
    if (run->problem().empty()) continue;
    return absl::AsciiStrToUpper(run->compute()) + " cannot run: " + PlainText(run->problem());
  }
  const double gain = fp8.tokens_per_second() / bf16.tokens_per_second();
  if (gain >= kLeastGain) return absl::StrFormat("FP8 is %.2f times as fast as BF16.", gain);
  return absl::StrFormat(
      "FP8 is no faster than BF16 for this job (%.2f times its speed); use bf16.", gain);
}

}  // namespace

std::string RenderBench(const v1::Bench& bench) {
  std::vector<Row> rows;
  const auto add = [&](const std::string& name,
                       const std::function<std::string(const v1::BenchRun&)>& cell) {
    Row& row = rows.emplace_back(Row{name});
    for (const v1::BenchRun& run : bench.runs()) {
      if (run.problem().empty()) row.push_back(cell(run));
    }
  };
  add("", [](const auto& run) { return absl::AsciiStrToUpper(run.compute()); });
  add("tokens a second", [](const auto& run) { return FormatCount(run.tokens_per_second()); });
  add("share of the BF16 peak", [](const auto& run) {
    return run.has_mfu() ? absl::StrFormat("%.1f%%", 100 * run.mfu()) : "-";
  });
  add("memory", [](const auto& run) { return FormatBytes(run.plan().device_bytes()); });
  add("tokens a micro-batch", [](const auto& run) {
    return FormatCount(run.plan().spec().training().micro_batch_tokens());
  });
  add("weights, gradients, moments", [](const auto& run) {
    const v1::PrecisionSpec& formats = run.plan().spec().precision();
    return formats.weights() + " " + formats.gradients() + " " + formats.moments();
  });
  add("last loss", [](const auto& run) { return absl::StrFormat("%.4f", run.loss()); });

  std::map<std::string, std::map<std::string, double>> seconds_by_op;
  for (const v1::BenchRun& run : bench.runs()) {
    for (const v1::OpSeconds& op : run.ops()) seconds_by_op[op.op()][run.compute()] = op.seconds();
  }
  rows.push_back({"milliseconds in a step"});
  for (const auto& entry : seconds_by_op) {
    add("  " + entry.first, [&](const auto& run) {
      const auto seconds = entry.second.find(run.compute());
      return seconds == entry.second.end() ? "-" : absl::StrFormat("%.1f", 1e3 * seconds->second);
    });
  }
  return FormatTable(rows) + "\n" + Verdict(bench.runs(0), bench.runs(1)) + "\n";
}

absl::StatusOr<ExitStatus> Bench(const Arguments& arguments) {
  OCTET_ASSIGN_OR_RETURN(const v1::JobSpec spec, LoadSpec(arguments.job, arguments.overrides));
  v1::Task task;
  task.mutable_bench()->set_steps(arguments.steps);
  Console console;
  OCTET_ASSIGN_OR_RETURN(const v1::Job job, RunTask(arguments, spec, task, console));
  if (job.bench().runs_size() != 2) return ReportOutcome(job, arguments.json, console);
  console.ClearLive();
  std::cout << (arguments.json ? ToJson(job.bench()) + "\n" : RenderBench(job.bench()));
  return ExitStatus::kDone;
}

}  // namespace octet::client
