#include "client/follow.h"

#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/job_json.h"
#include "client/render.h"

namespace octet::client {

void ShowUpdate(const v1::WatchJobResponse& update, Console& console) {
  for (const v1::StepReport& step : update.steps()) {
    if (!step.has_eval_loss()) continue;
    console.Print(absl::StrFormat("step %d/%d  loss %.4f  eval loss %.4f", step.step(),
                                  update.job().plan().total_steps(), step.loss(),
                                  step.eval_loss()));
  }
  if (!HasEnded(update.job())) console.ShowLive(RenderLiveLine(update.job()));
}

ExitStatus ReportOutcome(const v1::Job& job, bool json, Console& console) {
  console.ClearLive();
  const ExitStatus status = ExitStatusOf(job);
  if (json) {
    std::cout << JobJson(job);
  } else if (status == ExitStatus::kDone) {
    std::cout << RenderResult(job);
  }
  if (job.state() == v1::JOB_STATE_CANCELLED) {
    console.Print(absl::StrCat("octet: job ", job.id(), " was cancelled"));
  } else if (status != ExitStatus::kDone) {
    const char* lead = status == ExitStatus::kBadInput ? "octet: " : "octet: the job failed: ";
    console.Print(lead + job.failure().message());
  }
  return status;
}

}  // namespace octet::client
