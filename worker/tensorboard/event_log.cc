#include "worker/tensorboard/event_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "worker/tensorboard/event_records.h"

namespace octet::tensorboard {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPrefix = "events.out.tfevents.";
constexpr const char* kSuffix = ".octet";

double Now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

struct Step {
  // 0 for a line that is not a step's.
  int64_t number = 0;
  double seconds = 0;
  Scalars scalars;
};

Step ParseLine(std::string_view text) {
  const nlohmann::json line = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!line.contains("step") || !line["step"].is_number_integer()) return {};
  // JSON has null for what is not finite.
  const auto number = [&](const char* key) {
    return line.contains(key) && line[key].is_number() ? line[key].get<double>() : NAN;
  };
  Step step{.number = line["step"], .seconds = std::fmax(number("seconds"), 0)};
  for (const char* key : {"loss", "grad_norm", "learning_rate", "loss_scale"}) {
    step.scalars.emplace_back(std::string("train/") + key, number(key));
  }
  step.scalars.emplace_back("train/tokens_per_second", number("tokens") / step.seconds);
  if (line.contains("eval_loss")) step.scalars.emplace_back("eval/loss", number("eval_loss"));
  return step;
}

std::string Encode(const Step& step, double time) {
  return step.number > 0 ? ScalarsRecord(time, step.number, step.scalars) : "";
}

}  // namespace

EventLog::EventLog(const Claim& claim, fs::path folder, std::string_view history)
    : claim_(claim), folder_(std::move(folder)) {
  const std::vector<std::string> lines = absl::StrSplit(std::string(history), '\n');
  std::vector<Step> steps;
  // The lines have no time of day, so their steps are laid end to end before the present.
  double time = Now();
  for (const std::string& line : lines) time -= steps.emplace_back(ParseLine(line)).seconds;
  unwritten_ = OpeningRecords(time);
  for (const Step& step : steps) unwritten_ += Encode(step, time += step.seconds);
}

absl::Status EventLog::Append(std::string_view line) {
  unwritten_ += Encode(ParseLine(line), Now());
  return Flush();
}

absl::Status EventLog::Flush() {
  if (file_.get() < 0) OCTET_RETURN_IF_ERROR(Open());
  while (!unwritten_.empty()) {
    const ssize_t count = write(file_.get(), unwritten_.data(), unwritten_.size());
    if (count < 0) return FileError("write", path_);
    unwritten_.erase(0, count);
  }
  return absl::OkStatus();
}

absl::Status EventLog::Open() {
  OCTET_RETURN_IF_ERROR(MakeFolders(folder_));
  OCTET_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(folder_));
  // A reader that is open takes up only a file whose name comes after those that it has read.
  int64_t number = std::llround(Now());
  std::vector<fs::path> earlier;
  for (const std::string& name : names) {
    absl::string_view digits = name;
    uint32_t taken = 0;
    if (absl::ConsumePrefix(&digits, kPrefix) && absl::ConsumeSuffix(&digits, kSuffix) &&
        absl::SimpleAtoi(digits, &taken)) {
      number = std::max(number, taken + int64_t{1});
      if (std::error_code ignored; !fs::is_empty(folder_ / name, ignored))
        earlier.push_back(folder_ / name);
    }
  }
  path_ = folder_ / absl::StrFormat("%s%010d%s", kPrefix, number, kSuffix);
  const fs::path draft = claim_.stage() / path_.filename();
  OCTET_ASSIGN_OR_RETURN(Descriptor file, Descriptor::Open(draft, O_WRONLY | O_CREAT));
  OCTET_RETURN_IF_ERROR(claim_.Publish(draft, path_));
  // An open reader would wait for ever on a file that had gone.
  for (const fs::path& path : earlier) OCTET_RETURN_IF_ERROR(claim_.WriteFile(path, ""));
  file_ = std::move(file);
  return absl::OkStatus();
}

}  // namespace octet::tensorboard
