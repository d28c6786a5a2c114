#include "worker/tracking/metrics_lines.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "common/json_object.h"

namespace octet::tracking {
namespace {

struct Line {
  // Without its newline.
  std::string_view text;
  int64_t step = 0;
};

// A line also ends where the next begins, in case its newline was lost.
std::vector<Line> SplitLines(std::string_view log) {
  std::vector<Line> lines;
  while (!log.empty()) {
    std::string_view text = log.substr(0, log.find('\n'));
    text = text.substr(0, text.find(R"({"step":)", 1));
    lines.push_back({text, StepOf(text)});
    log.remove_prefix(text.size());
    if (log.starts_with('\n')) log.remove_prefix(1);
  }
  return lines;
}

// How many of the lines nearby have the step that this line's would lead one to expect.
int CountAgreeing(const std::vector<Line>& lines, int64_t index) {
  constexpr int64_t kReach = 2;
  int count = 0;
  for (int64_t other = std::max<int64_t>(index - kReach, 0);
       other <= index + kReach && other < std::ssize(lines); ++other) {
    count += lines[other].step - lines[index].step == other - index ? 1 : 0;
  }
  return count;
}

}  // namespace

int64_t StepOf(std::string_view line) {
  const nlohmann::json step =
      ParseJsonObject(line).value_or(nlohmann::json::object()).value("step", nlohmann::json());
  return step.is_number_integer() ? std::max<int64_t>(step.get<int64_t>(), kNoStep) : kNoStep;
}

std::map<int64_t, std::string_view> LinesByStep(std::string_view log, int64_t last_step) {
  const std::vector<Line> lines = SplitLines(log);
  std::map<int64_t, int64_t> indices;
  std::map<int64_t, std::string_view> chosen;
  for (int64_t index = 0; index < std::ssize(lines); ++index) {
    const int64_t step = lines[index].step;
    if (step == kNoStep || step > last_step) continue;
    int64_t& best = indices.try_emplace(step, index).first->second;
    if (CountAgreeing(lines, index) > CountAgreeing(lines, best)) best = index;
    chosen[step] = lines[best].text;
  }
  return chosen;
}

}  // namespace octet::tracking
