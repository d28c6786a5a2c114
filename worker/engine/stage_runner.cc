#include "worker/engine/stage_runner.h"

#include <algorithm>
#include <thread>

#include "common/work_count.h"
#include "worker/distributed/test_delay.h"

namespace octet {

StageRunner::StageRunner(Backend& backend, Arenas& arenas, const Stage& stage, const Layout& layout,
                         MeshGroups& groups, TrainingState& state, Workspace& workspace)
    : stage_(stage),
      layout_(layout),
      groups_(groups),
      state_(state),
      memory_(arenas, stage, stage.RowsFor(layout.tokens, backend.device()), layout.activations),
      messages_(arenas, stage, layout, backend.device()) {
  for (int slot = 0; slot < stage.in_flight; ++slot)
    executors_.emplace_back(backend, arenas, stage, layout, groups, state, workspace, memory_,
                            slot);
}

absl::Status StageRunner::Start(const std::filesystem::path& offload_dir) {
  for (Executor& executor : executors_) OCTET_RETURN_IF_ERROR(executor.Start(offload_dir));
  return absl::OkStatus();
}

absl::Status StageRunner::OffloadStatus() const {
  absl::Status status;
  for (const Executor& executor : executors_) {
    if (executor.offload_store() != nullptr) status.Update(executor.offload_store()->status());
  }
  return status;
}

bool StageRunner::counts() const {
  using enum Dimension;
  const MeshPlace& place = stage_.place;
  return place.index(kTensor) == 0 && place.index(kContext) == 0 &&
         place.index(kPipeline) + 1 == place.size(kPipeline);
}

std::vector<StageRunner::Load> StageRunner::LoadsOf(const Dataset& dataset,
                                                    const Dataset& stand_ins,
                                                    std::span<const int64_t> samples) const {
  const auto length = [&](int64_t sample) { return dataset.Length(sample); };
  std::vector<Load> loads;
  for (auto& [members, most_tokens] :
       ShareOf(stage_.place.index(Dimension::kData), dataset, samples, layout_)) {
    Load& load = loads.emplace_back(
        members.empty() ? Load{&stand_ins, {std::ranges::min(samples, {}, length)}, true}
                        : Load{&dataset, std::move(members)});
    // An expert group exchanges rows of several micro-batches, so those must be equally long.
    if (layout_.parallelism.expert > 1) load.least_tokens = most_tokens;
    int64_t tokens = 0;
    int64_t sequences = 0;
    for (const int64_t sample : load.samples) {
      tokens += length(sample);
      sequences += dataset.RejectedStart(sample) == 0 ? 1 : 2;
    }
    load.message_bytes = messages_.BytesFor(std::max(tokens, load.least_tokens), sequences);
  }
  return loads;
}

void StageRunner::Begin(Executor& executor, int chunk, const Load& load, const Pass& pass,
                        bool is_last) {
  const Programs& programs = stage_.chunks[chunk];
  const Program& program = pass.trains ? programs.training : programs.evaluation;
  // In the model's last chunk, backward follows at once.
  const bool goes_on = pass.trains && program.list.ends_in_loss;
  const std::span weights = program.weight_order;
  state_.Expect(goes_on ? weights : weights.first(program.forward_weights));
  if (goes_on) state_.BeginMicroBatch(is_last, program.gradient_order);
  groups_.world().timeline().During(&RankSeconds::data, [&] {
    if (HasTestDelay("slow_data")) std::this_thread::sleep_for(std::chrono::milliseconds(500));
    executor.Load(chunk, *load.dataset, load.samples, pass.noise, load.least_tokens);
  });
}

absl::Status StageRunner::RunForward(Executor& executor, const Load& load, const Pass& pass) {
  if (pass.trains) {
    executor.Forward();
  } else if (pass.logprobs != nullptr && executor.programs().evaluation.list.ends_in_loss) {
    return executor.Evaluate(load.members(), *pass.logprobs);
  } else {
    executor.Evaluate();
  }
  return absl::OkStatus();
}

absl::Status StageRunner::RunBackward(Executor& executor, const Load& load, const Pass& pass,
                                      bool is_last) {
  const Program& program = executor.programs().training;
  if (!program.list.ends_in_loss) {
    state_.Expect(std::span(program.weight_order).subspan(program.forward_weights));
    state_.BeginMicroBatch(is_last, program.gradient_order);
  } else if (pass.objective != nullptr) {
    return executor.Backward(pass.gradient_factor, *pass.objective, load.members(), *pass.logprobs);
  }
  executor.Backward(pass.gradient_factor);
  return absl::OkStatus();
}

absl::StatusOr<Totals> StageRunner::Run(const Dataset& dataset, std::span<const int64_t> samples,
                                        const Pass& pass) {
  const WithoutTargets stand_ins(dataset);
  const std::vector<Load> loads = LoadsOf(dataset, stand_ins, samples);
  const int count = static_cast<int>(loads.size());
  const PipelineSchedule schedule(layout_.parallelism, count, pass.trains,
                                  stage_.part->first_trained_chunk);
  if (pass.trains) idle_share_ = PipelineSchedule::IdleShare(layout_.parallelism, count);

  ProcessGroup& stages = groups_.of(Dimension::kPipeline);
  std::vector<Executor*> idle;
  idle.reserve(executors_.size());
  for (Executor& executor : executors_) idle.push_back(&executor);
  // By chunk and micro-batch.
  std::map<std::pair<int, int>, Executor*> in_flight;
  Totals totals;
  for (const StageTask& task : schedule.tasks[stage_.place.index(Dimension::kPipeline)]) {
    const auto [chunk, micro_batch, is_backward] = task.pass;
    const Load& load = loads[micro_batch];
    if (task.kind == StageTask::Kind::kSend) messages_.Send(stages, task, load.message_bytes);
    if (task.kind == StageTask::Kind::kReceive) messages_.Receive(stages, task, load.message_bytes);
    if (task.kind != StageTask::Kind::kRun) continue;

    const bool is_last = pass.ends_step && micro_batch + 1 == count;
    Executor*& executor = in_flight[{chunk, micro_batch}];
    if (!is_backward) {
      executor = idle.back();
      idle.pop_back();
      Begin(*executor, chunk / layout_.parallelism.pipeline, load, pass, is_last);
    }
    executor->SetBoxes(messages_.TakeInbox(stages, task.pass), messages_.NextOutbox(stages));
    OCTET_RETURN_IF_ERROR(is_backward ? RunBackward(*executor, load, pass, is_last)
                                      : RunForward(*executor, load, pass));
    NoteWork();
    if (is_backward || !pass.trains) idle.push_back(executor);
    if (is_backward || !counts() || !executor->programs().training.list.ends_in_loss) continue;
    const MicroBatch& batch = executor->batch();
    const int64_t tokens = load.is_stand_in ? 0 : batch.packing.tokens;
    totals.Add({{}, tokens, batch.targets, batch.rows - tokens});
  }
  return totals;
}

Tensor StageRunner::NextLogits(std::span<const int32_t> tokens) {
  state_.Expect(stage_.chunks.front().evaluation.weight_order);
  return executors_.front().NextLogits(tokens);
}

}  // namespace octet
