#include "worker/engine/executor.h"

#include <algorithm>

#include "kernels/device/transfer.h"
#include "kernels/ops/sum.h"
#include "worker/objectives/cross_entropy.h"

namespace octet {

// Replaces an op's symbolic operands with the memory that they have in this micro-batch.
class Executor::Binder final : public ops::OperandVisitor {
 public:
  Binder(Executor& executor, const OpList& list, const BufferPlan& plan, float loss_scale)
      : executor_(executor),
        batch_(executor.batch_),
        list_(list),
        plan_(plan),
        rows_(list.CountRows(batch_.own_rows.count, batch_[BatchInput::kLabels].rows,
                             executor.capacity_.logits)),
        loss_scale_(loss_scale) {}

  // In both layouts, the rows in use are the buffer's first bytes.
  Tensor Activation(int number) const {
    const Symbol& symbol = list_.symbols[number];
    const Tensor tensor = {executor_.memory_.AddressOf(plan_, number, executor_.slot_),
                           *symbol.dtype, rows_.of(symbol.rows), symbol.width};
    return symbol.transposed ? tensor.Shaped(tensor.cols, tensor.rows) : tensor;
  }

  void ReadFactor(Operand& operand, ops::Axis axis) override {
    const Symbol& symbol = SymbolOf(operand);
    if (symbol.is_activation()) return OnResult(operand, ops::Access::kRead);
    operand = executor_.weights_.Use(symbol.index, axis);
  }
  void Batch(ops::Packing& packing) override { packing = batch_.packing; }
  void OwnBatch(ops::Packing& packing) override { packing = batch_.own_packing; }
  void Links(MeshLinks*& links) override { links = &executor_.groups_; }
  void Loss(ops::LossSink& loss) override {
    loss = {&executor_.workspace_.sums()->loss, loss_scale_, batch_.largest_weight};
  }
  void Routing(ops::RoutingSums& sums) override {
    sums = batch_.routing;
    sums.layer_choices = executor_.workspace_.expert_choices();
    sums.balance_loss = &executor_.workspace_.sums()->balance_loss;
  }
  void LiveRows(int64_t& count, const Tensor& tensor) override {
    count = batch_.LiveRows(list_[tensor].rows);
  }

 private:
  const Symbol& SymbolOf(const Operand& operand) const {
    return list_[operand.values ? operand.values : operand.transposed];
  }

  void OnTensor(Tensor& tensor, ops::Access) override {
    const int number = tensor.symbol;
    const Symbol& symbol = list_.symbols[number];
    if (symbol.is_activation()) {
      tensor = Activation(number);
    } else if (symbol.kind == Symbol::Kind::kBatchInput) {
      tensor = batch_[static_cast<BatchInput>(symbol.index)];
    } else if (symbol.kind == Symbol::Kind::kTable) {
      tensor = executor_.workspace_.table(symbol.index);
    } else {
      tensor = executor_.weights_.Use(symbol.index, ops::Axis::kColumns).values;
    }
    tensor.symbol = number;
  }

  void OnResult(Operand& operand, ops::Access access) override {
    if (!operand) return;
    OperandVisitor::OnResult(operand, access);
    const Symbol& symbol = SymbolOf(operand);
    Workspace& workspace = executor_.workspace_;
    operand = symbol.is_gradient
                  ? workspace.gradient_scales().Bind(symbol.linear, operand)
                  : workspace.activation_scales().Bind(symbol.linear, operand, executor_.slot_);
  }

  void OnSink(GradientSink& sink) override {
    const Symbol& symbol = list_[sink.tensor];
    if (symbol.is_activation()) return OperandVisitor::OnSink(sink);
    sink = executor_.weights_.Gradient(symbol.index);
  }

  Executor& executor_;
  const MicroBatch& batch_;
  const OpList& list_;
  const BufferPlan& plan_;
  RowCounts rows_;
  float loss_scale_;
};

MicroBatchLoader LoaderFor(Backend& backend, Arenas& arenas, const Stage& stage,
                           const Workspace& workspace) {
  using enum Dimension;
  const MeshPlace& place = stage.place;
  return {backend,
          arenas.Labelled(kWorkspacePart).device,
          workspace.limits(),
          stage.graph.batch,
          {place.size(kTensor), place.index(kTensor), place.size(kContext), place.index(kContext),
           stage.part->vocabulary}};
}

Executor::Executor(Backend& backend, Arenas& arenas, const Stage& stage, const Layout& layout,
                   MeshGroups& groups, WeightSource& weights, Workspace& workspace,
                   const ActivationMemory& memory, int slot)
    : backend_(backend),
      stage_(stage),
      groups_(groups),
      weights_(weights),
      workspace_(workspace),
      slot_(slot),
      to_disk_(layout.activations.to_disk),
      capacity_(stage.RowsFor(layout.tokens, backend.device())),
      loader_(LoaderFor(backend, arenas, stage, workspace)),
      memory_(memory) {}

absl::Status Executor::Start(const std::filesystem::path& offload_dir) {
  const int64_t bytes = memory_.offloaded_bytes();
  if (bytes == 0) return absl::OkStatus();
  if (to_disk_) {
    OCTET_ASSIGN_OR_RETURN(store_,
                           OpenDiskStore(backend_, groups_.world().timeline(), offload_dir, bytes));
  } else {
    store_ = MakeHostStore(backend_, groups_.world().timeline(), memory_.host(slot_));
  }
  return absl::OkStatus();
}

void Executor::Evaluate() {
  const Program& program = programs().evaluation;
  Replay(program, plans().evaluation, 0, program.forward_ops, 1);
  if (!program.list.ends_in_loss) return;
  const Binder binder(*this, program.list, plans().evaluation, 1);
  const Tensor hits = binder.Activation(HeadResultsOf(program.list.nodes.back()).hits.symbol);
  backend_.Run(ops::AddSum{{hits}, ops::Summand::kValues, &workspace_.sums()->hits});
}

Tensor Executor::NextLogits(std::span<const int32_t> tokens) {
  batch_ = loader_.LoadPrompt(tokens);
  Evaluate();
  const OpList& list = programs().evaluation.list;
  const HeadResults head = HeadResultsOf(list.nodes.back());
  const Binder binder(*this, list, plans().evaluation, 1);
  return binder.Activation(head.logits.symbol).Values(0, head.vocab_size);
}

void Executor::Forward() {
  Replay(programs().training, plans().training, 0, programs().training.forward_ops, 1);
}

void Executor::Backward(float loss_scale) {
  const Program& program = programs().training;
  Replay(program, plans().training, program.forward_ops, std::ssize(program.list.nodes),
         loss_scale);
}

absl::Status Executor::Evaluate(std::span<const int64_t> samples, Logprobs& logprobs) {
  Evaluate();
  const OpList& list = programs().evaluation.list;
  return ReadLogprobs(Binder(*this, list, plans().evaluation, 1), list.nodes.back(), samples,
                      logprobs);
}

absl::Status Executor::Backward(float loss_scale, const Objective& objective,
                                std::span<const int64_t> samples, Logprobs& logprobs) {
  const Program& program = programs().training;
  const int head = program.forward_ops;
  const Node& loss = program.list.nodes[head];
  Binder binder(*this, program.list, plans().training, loss_scale);
  if (objective.reads_logprobs) {
    ops::AnyOp scoring = WithoutGradients(loss);
    scoring.Operands(binder);
    scoring.RunOn(backend_);
    OCTET_RETURN_IF_ERROR(ReadLogprobs(binder, loss, samples, logprobs));
  }
  std::vector<float> weights(batch_.targets);
  for (size_t i = 0, first = 0; i < samples.size(); first += batch_.sample_targets[i++]) {
    objective.weigh(samples[i], logprobs[samples[i]],
                    std::span(weights).subspan(first, batch_.sample_targets[i]));
  }
  loader_.LoadWeights(weights, batch_);
  Replay(program, plans().training, head, head + 1, loss_scale);
  if (!objective.reads_logprobs)
    OCTET_RETURN_IF_ERROR(ReadLogprobs(binder, loss, samples, logprobs));
  Replay(program, plans().training, head + 1, std::ssize(program.list.nodes), loss_scale);
  return absl::OkStatus();
}

absl::Status Executor::ReadLogprobs(const Binder& binder, const Node& loss,
                                    std::span<const int64_t> samples, Logprobs& logprobs) {
  const Tensor on_device = binder.Activation(HeadResultsOf(loss).losses.symbol);
  std::vector<float> losses(on_device.size());
  OCTET_RETURN_IF_ERROR(DownloadFloats(backend_, on_device, losses));
  if (groups_.size(Dimension::kContext) > 1) {
    const std::string own(reinterpret_cast<const char*>(losses.data()),
                          batch_.group_targets.count * sizeof(float));
    OCTET_ASSIGN_OR_RETURN(const std::vector<std::string> parts,
                           ExchangeTexts(groups_.of(Dimension::kContext), own));
    losses.resize(batch_.targets);
    char* end = reinterpret_cast<char*>(losses.data());
    for (const std::string& part : parts) end = std::ranges::copy(part, end).out;
  }

  auto next = losses.begin();
  for (size_t i = 0; i < samples.size(); ++i) {
    std::vector<float>& own = logprobs[samples[i]];
    own.resize(batch_.sample_targets[i]);
    for (float& logprob : own) logprob = -*next++;
  }
  return absl::OkStatus();
}

void Executor::Replay(const Program& program, const BufferPlan& plan, int begin, int end,
                      float loss_scale) {
  Binder binder(*this, program.list, plan, loss_scale);
  auto step = std::ranges::lower_bound(plan.offload_steps, begin, {}, &OffloadStep::before);
  for (int place = begin; place < end; ++place) {
    for (; step != plan.offload_steps.end() && step->before == place; ++step)
      Offload(*step, binder);
    const Node& node = program.list.nodes[place];
    ops::AnyOp op = node.op;
    op.Operands(binder);
    op.RunOn(backend_);
    for (const ParameterId id : node.completes) weights_.MarkFinal(id);
  }
}

void Executor::Offload(const OffloadStep& step, const Binder& binder) {
  using enum OffloadStep::Kind;
  OffloadStore::Arrival& arrival = arrivals_[step.symbol];
  if (step.kind == kAwaitStore || step.kind == kAwaitFetch) return arrival();
  const Tensor tensor = binder.Activation(step.symbol);
  arrival = store_->Move(step.kind == kStore ? Direction::kFromDevice : Direction::kToDevice,
                         tensor.data, tensor.bytes(), step.store_offset);
}

}  // namespace octet
