// The verbs that use a job's checkpoint: eval, export and generate.

#include <utf8proc.h>

#include <filesystem>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/commands.h"
#include "client/execute.h"
#include "client/follow.h"
#include "client/text.h"
#include "common/printable.h"
#include "common/spec/json.h"
#include "common/spec/paths.h"
#include "common/spec/reader.h"
#include "common/task.h"

namespace octet::client {
namespace {

// The API takes no other text.
bool IsUtf8(const std::string& text) {
  return utf8proc_decompose(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text),
                            nullptr, 0, UTF8PROC_STABLE) >= 0;
}

// On one rank, unless an override asks for more.
absl::StatusOr<v1::JobSpec> SpecOf(const Arguments& arguments) {
  for (const auto& [flag, text] : {std::pair("--checkpoint", arguments.checkpoint),
                                   {"--to", arguments.folder},
                                   {"--prompt", arguments.prompt},
                                   {"--system", arguments.system.value_or("")}}) {
    if (!IsUtf8(text)) return absl::InvalidArgumentError(absl::StrCat(flag, " must be UTF-8"));
  }
  std::vector<std::string> overrides = {
      "resources.ranks=1",  "resources.min_ranks=", "sharding.tensor=",
      "sharding.pipeline=", "sharding.context=",    "sharding.expert="};
  overrides.insert(overrides.end(), arguments.overrides.begin(), arguments.overrides.end());
  return LoadSpec(arguments.job, overrides);
}

std::string AbsoluteFolder(const std::string& folder) {
  std::error_code ignored;
  return ResolvePath("output_dir", folder, std::filesystem::current_path(ignored));
}

std::string ChosenCheckpoint(const Arguments& arguments) {
  const std::string& choice = arguments.checkpoint;
  return IsCheckpointName(choice) ? choice : AbsoluteFolder(choice);
}

std::string Describe(const v1::UsedCheckpoint& checkpoint) {
  if (checkpoint.step() == 0) return "the model before training";
  return absl::StrCat("step ", checkpoint.step(), " (", PlainText(checkpoint.path()), ")");
}

std::string Render(const v1::Evaluation& evaluation) {
  std::vector<Row> rows = {{"SET", "LOSS", "ACCURACY", "TARGET TOKENS"}};
  const auto add = [&](const std::string& name, const auto& figures) {
    const auto number = [&](double value) {
      return figures.target_tokens() == 0 ? "-" : absl::StrFormat("%.4f", value);
    };
    rows.push_back({name, number(figures.loss()), number(figures.accuracy()),
                    FormatCount(figures.target_tokens())});
  };
  for (const v1::EvalSetReport& set : evaluation.sets()) add(set.name(), set);
  if (evaluation.sets_size() > 1) add("all", evaluation);
  return Describe(evaluation.checkpoint()) + "\n" + FormatTable(rows);
}

std::string Render(const v1::ExportedModel& model) {
  return absl::StrCat(Describe(model.checkpoint()), " is in ", PlainText(model.folder()), "\n");
}

std::string Render(const v1::Generation& generation) { return Printable(generation.text()) + "\n"; }

// Runs the task, and prints the job's answer of its kind.
template <typename Answer>
absl::StatusOr<ExitStatus> Ask(const Arguments& arguments, const v1::JobSpec& spec,
                               const v1::Task& task, const Answer& (v1::Job::*answer_of)() const) {
  Console console;
  OCTET_ASSIGN_OR_RETURN(const v1::Job job, RunTask(arguments, spec, task, console));
  if (job.state() != v1::JOB_STATE_SUCCEEDED) return ReportOutcome(job, arguments.json, console);
  const Answer& answer = (job.*answer_of)();
  if (!answer.has_checkpoint()) {
    return absl::UnimplementedError("the worker did not know this task; upgrade it");
  }
  console.ClearLive();
  std::cout << (arguments.json ? ToJson(answer) + "\n" : Render(answer)) << std::flush;
  if (job.generation().finish_reason() == "length" && !arguments.json) {
    console.Print(absl::StrCat("octet: the answer was cut off after ",
                               job.generation().token_ids_size(), " tokens; see --max-tokens"));
  }
  return ExitStatus::kDone;
}

}  // namespace

absl::StatusOr<ExitStatus> Eval(const Arguments& arguments) {
  OCTET_ASSIGN_OR_RETURN(const v1::JobSpec spec, SpecOf(arguments));
  v1::Task task;
  task.mutable_eval()->set_checkpoint(ChosenCheckpoint(arguments));
  return Ask(arguments, spec, task, &v1::Job::evaluation);
}

absl::StatusOr<ExitStatus> Export(const Arguments& arguments) {
  OCTET_ASSIGN_OR_RETURN(v1::JobSpec spec, SpecOf(arguments));
  // A model without an adapter is whole already, and naming the field would give it one.
  if (arguments.merge && spec.has_adapter()) spec.mutable_adapter()->set_merge(true);
  v1::Task task;
  task.mutable_export_model()->set_checkpoint(ChosenCheckpoint(arguments));
  task.mutable_export_model()->set_folder(AbsoluteFolder(arguments.folder));
  return Ask(arguments, spec, task, &v1::Job::exported_model);
}

absl::StatusOr<ExitStatus> Generate(const Arguments& arguments) {
  OCTET_ASSIGN_OR_RETURN(const v1::JobSpec spec, SpecOf(arguments));
  v1::Task task;
  v1::GenerateTask& generate = *task.mutable_generate();
  generate.set_checkpoint(ChosenCheckpoint(arguments));
  generate.set_prompt(arguments.prompt);
  if (arguments.system) generate.set_system(*arguments.system);
  generate.set_raw(arguments.raw);
  generate.set_max_tokens(arguments.max_tokens);
  generate.set_temperature(arguments.temperature);
  generate.set_seed(arguments.seed);
  return Ask(arguments, spec, task, &v1::Job::generation);
}

}  // namespace octet::client
