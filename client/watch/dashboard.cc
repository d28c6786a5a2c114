#include "client/watch/dashboard.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "client/render.h"
#include "client/text.h"
#include "common/job_state.h"

namespace octet::client {
namespace {

using Lines = std::vector<std::string>;

constexpr size_t kRecentSteps = 20;
constexpr int kLabelColumns = 10;
constexpr TerminalSize kLargest = {.columns = 120, .rows = 30};
constexpr TerminalSize kSmallestCurve = {.columns = 30, .rows = 5};

// Rows of a label and a value, which never pass the right edge.
class Page {
 public:
  Page(const Style& style, int columns) : style_(style), room_(columns - kLabelColumns) {}

  int room() const { return room_; }
  const Lines& lines() const { return lines_; }

  // `painted` must fit.
  void AddPainted(const std::string& label, const std::string& painted) {
    lines_.push_back(style_.Paint(Style::kDim, absl::StrFormat("%-*s", kLabelColumns, label)) +
                     painted);
  }

  // Breaks the text at spaces.
  void Add(std::string label, const std::string& text) {
    std::string line;
    const std::vector<std::string> words = absl::StrSplit(PlainText(text), ' ');
    for (const std::string& word : words) {
      const std::string longer = line.empty() ? word : absl::StrCat(line, " ", word);
      if (line.empty() || FitWidth(longer, room_) == longer) {
        line = FitWidth(longer, room_);
        continue;
      }
      AddPainted(std::exchange(label, ""), std::exchange(line, FitWidth(word, room_)));
    }
    if (!line.empty()) AddPainted(label, line);
  }

 private:
  Style style_;
  int room_;
  Lines lines_;
};

void AddProgress(const v1::Job& job, const Style& style, Page& page) {
  std::string title = absl::StrCat(job.spec().name(), "  ", job.id(), "  ", StateName(job));
  if (job.attempt() > 1) absl::StrAppend(&title, "  attempt ", job.attempt());
  page.AddPainted("job", style.Paint(Style::kBold, FitWidth(PlainText(title), page.room())));
  if (!IsFinal(job)) page.Add("now", RenderLiveLine(job));
  if (IsFinal(job)) page.Add("reason", job.reason());
  page.Add("restarted", job.last_failure().message());
  page.Add("not saved", job.checkpoint_problem());
  if (job.plan().total_steps() <= 0) return;
  const double share = std::clamp(1.0 * job.step() / job.plan().total_steps(), 0.0, 1.0);
  const int width = page.room() - 5;
  const int done = static_cast<int>(share * width);
  page.AddPainted("progress", style.Paint(Style::kGreen, style.Repeat(done, "━", "=")) +
                                  style.Paint(Style::kDim, style.Repeat(width - done, "─", "-")) +
                                  absl::StrFormat(" %3.0f%%", std::floor(100 * share)));
}

void AddLoss(const v1::Job& job, Page& page) {
  const v1::StepReport& step = job.last_step();
  std::string text = absl::StrFormat("%.4f", step.loss());
  if (job.has_eval_loss()) absl::StrAppendFormat(&text, ", eval %.4f", job.eval_loss());
  absl::StrAppendFormat(&text, ", grad norm %.3g, learning rate %.3g", step.grad_norm(),
                        step.learning_rate());
  if (step.loss_scale() > 1) absl::StrAppendFormat(&text, ", scale %.0f", step.loss_scale());
  if (const int64_t skipped = job.totals().skipped_steps(); skipped > 0) {
    absl::StrAppend(&text, ", ", skipped, " skipped");
  }
  page.Add("loss", text);
}

void AddSpeed(const v1::Job& job, Page& page) {
  std::string text = FormatCount(std::llround(job.tokens_per_second())) + " tokens/s";
  if (job.last_step().has_mfu()) {
    absl::StrAppendFormat(&text, ", MFU %.0f%%,", 100 * job.last_step().mfu());
  }
  absl::StrAppend(&text, " in ", job.plan().spec().precision().compute(), " on ");
  if (job.placements_size() > 1) absl::StrAppend(&text, job.placements_size(), " x ");
  page.Add("speed", text + job.plan().device_name());
}

// A bar for each phase that takes a hundredth of the time or more, the longest first.
void AddTimeSplit(const std::deque<v1::PhaseSeconds>& steps, const Style& style, Page& page) {
  std::vector<std::pair<double, std::string>> phases;
  double total = 0;
  for (int i = 0; i < v1::PhaseSeconds::descriptor()->field_count(); ++i) {
    const auto* field = v1::PhaseSeconds::descriptor()->field(i);
    double seconds = 0;
    for (const v1::PhaseSeconds& step : steps) {
      seconds += std::fmax(v1::PhaseSeconds::GetReflection()->GetDouble(step, field), 0);
    }
    phases.emplace_back(seconds, field->name());
    total += seconds;
  }
  std::ranges::sort(phases, std::greater());
  std::string label = "time";
  for (const auto& [seconds, name] : phases) {
    const double share = seconds / total;
    if (!(share >= 0.01)) break;
    const std::string text =
        FitWidth(absl::StrFormat("%-10s %3.0f%% ", name, 100 * share), page.room());
    const int length = std::ceil(share * (page.room() - std::ssize(text)));
    page.AddPainted(std::exchange(label, ""),
                    text + style.Paint(name == "compute" ? Style::kGreen : Style::kYellow,
                                       style.Repeat(length, "━", "#")));
  }
}

}  // namespace

void Dashboard::Take(const v1::WatchJobResponse& update) {
  job_ = update.job();
  for (const v1::StepReport& step : update.steps()) {
    loss_.Add(step.step(), step.loss());
    recent_phases_.push_back(step.phase_seconds());
    if (recent_phases_.size() > kRecentSteps) recent_phases_.pop_front();
  }
}

Lines Dashboard::Draw(TerminalSize size) const {
  const int columns = std::min(size.columns, kLargest.columns);
  if (columns < kSmallestCurve.columns) return {FitWidth(PlainText(RenderLiveLine(job_)), columns)};
  Page above(style_, columns);
  Page below(style_, columns);
  AddProgress(job_, style_, above);
  if (job_.has_last_step()) {
    AddLoss(job_, above);
    AddSpeed(job_, below);
    AddTimeSplit(recent_phases_, style_, below);
  }
  if (job_.has_bottleneck()) below.Add("verdict", RenderBottleneck(job_));

  Lines lines = above.lines();
  const int rows = std::min(size.rows, kLargest.rows);
  if (const int spare = rows - std::ssize(lines) - std::ssize(below.lines());
      spare >= kSmallestCurve.rows) {
    std::ranges::copy(loss_.Draw(columns, spare, style_), std::back_inserter(lines));
  }
  std::ranges::copy(below.lines(), std::back_inserter(lines));
  if (std::ssize(lines) > rows) lines.resize(rows);
  return lines;
}

}  // namespace octet::client
