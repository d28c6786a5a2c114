#include "worker/rank/bench.h"

#include "kernels/device/profiler.h"
#include "worker/job/reference_pass.h"
#include "worker/planner/parallel_choices.h"

namespace octet {
namespace {

// The first step measures FP8 scales and picks algorithms, and a GPU's clock settles in the next.
constexpr int kWarmUpSteps = 2;

absl::Status Measure(const Inputs& inputs, int timed_steps, Backend& backend,
                     const ProgressFn& progress, v1::BenchRun& run) {
  Profiler profiler(backend);
  OCTET_ASSIGN_OR_RETURN(const auto trainer, Trainer::Create(inputs, profiler, progress));
  *run.mutable_plan() = trainer->plan();

  // Timing each op costs a little, so it gets a step of its own, the last.
  const int steps = kWarmUpSteps + timed_steps + 1;
  double seconds = 0;
  double tokens = 0;
  double peak_seconds = 0;
  for (int done = 0; done < steps; ++done) {
    progress("timing " + run.compute(), done, steps, "steps");
    const bool last = done + 1 == steps;
    const int64_t step = done % trainer->steps().steps() + 1;
    if (inputs.data.has_pairs)
      OCTET_RETURN_IF_ERROR(
          AddToReference(*trainer, *inputs.data.train, trainer->steps().SamplesOf(step)));
    if (last) profiler.Begin();
    OCTET_ASSIGN_OR_RETURN(const v1::StepReport report, trainer->Step(step));
    run.set_loss(report.loss());
    if (done < kWarmUpSteps || last) continue;
    seconds += report.seconds();
    tokens += report.tokens();
    peak_seconds += report.mfu() * report.seconds();
  }
  run.set_tokens_per_second(tokens / seconds);
  if (peak_seconds > 0) run.set_mfu(peak_seconds / seconds);
  OCTET_ASSIGN_OR_RETURN(const auto by_op, profiler.End());
  for (const auto& [name, op_seconds] : by_op) {
    v1::OpSeconds& op = *run.add_ops();
    op.set_op(name);
    op.set_seconds(op_seconds);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::Bench> RunBench(Inputs inputs, const v1::BenchTask& task, Backend& backend,
                                   const ProgressFn& progress) {
  v1::Bench bench;
  absl::Status first_refusal;
  int refusals = 0;
  RecordParallelism({}, inputs.spec);
  // These two go with their own `precision.compute` alone.
  if (const std::string& base = inputs.spec.adapter().base(); base == "fp32" || base == "fp16")
    inputs.spec.mutable_adapter()->set_base("bf16");
  for (const char* compute : {"bf16", "fp8"}) {
    inputs.spec.mutable_precision()->set_compute(compute);
    v1::BenchRun& run = *bench.add_runs();
    run.set_compute(compute);
    absl::Status status = Measure(inputs, task.steps(), backend, progress, run);
    if (status.ok()) continue;
    if (!IsInputError(status)) return status;
    run.set_problem(std::string(status.message()));
    first_refusal.Update(status);
    ++refusals;
  }
  if (refusals == bench.runs_size()) return first_refusal;
  return bench;
}

}  // namespace octet
