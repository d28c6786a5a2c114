#pragma once

#include <memory>

#include "octet/v1/report.pb.h"
#include "worker/checkpoint/stored_checkpoint.h"
#include "worker/data/step_plan.h"
#include "worker/engine/engine.h"
#include "worker/job/inputs.h"
#include "worker/job/reference.h"
#include "worker/optimizers/schedule.h"

namespace octet {

// A job's steps on one rank, in the terms of its spec. All ranks make the same calls.
class Trainer {
 public:
  // Plans the memory, allocates it and puts the first weights there, or the state of a checkpoint
  // that fits the model. Inputs, back end and process group outlive it; a rank that is alone needs
  // no process group.
  static absl::StatusOr<std::unique_ptr<Trainer>> Create(
      const Inputs& inputs, Backend& backend, const ProgressFn& progress,
      ProcessGroup* world = nullptr, const StoredCheckpoint* checkpoint = nullptr);

  const v1::TrainingPlan& plan() const { return plan_; }
  const Layout& layout() const { return layout_; }
  const Inputs& inputs() const { return inputs_; }
  const ParameterTable& table() const { return inputs_.table(); }
  Engine& engine() { return *engine_; }
  StepPlan& steps() { return steps_; }
  // Under DPO, a pair needs its entry here before it is trained on or evaluated.
  ReferenceLogprobs& reference() { return reference_; }

  // Puts the state of a checkpoint in the engine, or with none the first weights.
  absl::Status Load(const StoredCheckpoint* checkpoint, const ProgressFn& progress);

  absl::StatusOr<v1::StepReport> Step(int64_t step);
  StepNoise NoiseOf(int64_t step) const;
  // Of a step on samples of this shape.
  v1::StepReport ReportOf(const StepResult& result, const StepShape& shape, double seconds) const;
  // Whether the last step was skipped for gradients that a lower loss scale may yet make finite.
  bool overflowed() const { return overflowed_; }
  Position PositionAfter(int64_t step);
  // Whether the spec's interval ends with this step.
  bool EvaluatesAfter(int64_t step);
  bool SavesAfter(int64_t step);
  // Fills in the report's fields of evaluation.
  absl::Status Evaluate(v1::StepReport& report);
  // The loss of the present weights on a step's samples. It changes nothing.
  absl::StatusOr<double> LossOn(int64_t step);

 private:
  Trainer(const Inputs& inputs, Backend& backend, ProcessGroup* world);

  absl::StatusOr<Layout> AgreeOnLayout();
  bool EndsInterval(int64_t step, int64_t every_steps, double every_epochs);
  // Under DPO, `rewards` gets the fields of those.
  absl::StatusOr<StepResult> Train(std::span<const int64_t> samples, int64_t step,
                                   v1::StepReport& rewards);
  absl::StatusOr<v1::EvalSetReport> Measure(const Dataset& dataset,
                                            std::span<const int64_t> samples);
  absl::Status PutFirstWeights(const ProgressFn& progress);
  absl::Status Restore(const StoredCheckpoint& checkpoint, const ProgressFn& progress);

  const Inputs& inputs_;
  Backend& backend_;
  ProcessGroup alone_;
  ProcessGroup& world_;
  StepPlan steps_;
  Schedule schedule_;
  Layout layout_;
  // Of the whole model.
  ProgramCost cost_;
  v1::TrainingPlan plan_;
  std::unique_ptr<Engine> engine_;
  Counters first_counters_;
  ReferenceLogprobs reference_;
  bool has_base_ = false;
  bool overflowed_ = false;
};

}  // namespace octet
