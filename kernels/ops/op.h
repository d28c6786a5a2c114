#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "kernels/device/backend.h"
#include "kernels/device/operand.h"

// An op is a plain struct of tensors and options. Activations and their gradients are BF16 or FP16,
// or FP32 on the CPU. Norm weights, biases, their gradients and all statistics are FP32. Indices
// are int32. Rows past a micro-batch's tokens are padding, and hold zeros in every activation.
//
// Every op has
//   name()               what `octet plan --ops` and `octet bench` call it
// and runs as a kernel that each back end registers, unless it has
//   RunOn(backend)       which runs other ops.
// One that is part of a model also has
//   Operands(visitor)    which names each of its tensors once, the inputs first
//   Backward(tape)       which adds the ops that compute its inputs' gradients,
//                        if it is a forward op
// and may have
//   cost()               if its time goes to arithmetic, and not to moving its operands
//   Limit(limits)        if its CUDA kernel needs workspace
//   is_cheap()           if selective recompute may run it again rather than save its result
//   a field `addend`     if it can add a tensor to its result, which absorbs a following Add
//   a field `input_bias` if it can add a bias to its input, which absorbs a preceding AddBias.

namespace octet {
class MeshLinks;
}

namespace octet::ops {

// Samples packed end to end. Rows from `tokens` on are padding.
struct Packing {
  int64_t tokens = 0;
  int samples = 0;
  Tensor starts;     // samples + 1
  Tensor positions;  // of each row, as a row of the table of rotations or of learned positions
  // `starts` in the host's memory.
  const int32_t* host_starts = nullptr;
};

// Where a micro-batch's losses are added, on the device, and what multiplies their gradient.
struct LossSink {
  double* sum = nullptr;
  float scale = 1;
  // The largest magnitude among the targets' own weights.
  float largest_weight = 1;
};

// What the routers of experts have added up, on the device.
struct RoutingSums {
  // For each sample of the micro-batch: its number of targets, how often its tokens chose each
  // expert, and the sum of their probabilities of each. The last two are over all layers.
  Tensor targets;
  Tensor choices;
  Tensor probabilities;
  // Where several ranks share the tokens, room for the `choices` of all of them.
  Tensor gathered_choices;
  // Since the step began: how often each layer chose each expert, and the samples' balancing
  // losses, each times its targets.
  double* layer_choices = nullptr;
  double* balance_loss = nullptr;
};

enum class Access : uint8_t {
  kRead,
  kWrite,
  kAdd,
  // A backward op offers to write a forward result again, so that it need not be saved.
  kRewrite,
};

// What a GEMM sums an operand over, which decides the layout that it needs in FP8.
enum class Axis : uint8_t { kColumns, kRows };

// Sees an op's operands, and may replace them. Tensors that are absent are passed over.
class OperandVisitor {
 public:
  virtual ~OperandVisitor() = default;

  template <typename... Tensors>
  void Read(Tensors&... tensors) {
    (IfPresent(tensors, Access::kRead), ...);
  }
  template <typename... Results>
  void Write(Results&... results) {
    (WriteOne(results), ...);
  }
  void Add(Tensor& tensor) { IfPresent(tensor, Access::kAdd); }
  void Rewrite(Operand& operand) {
    if (operand) OnResult(operand, Access::kRewrite);
  }

  // An operand of a GEMM that may run in FP8.
  virtual void ReadFactor(Operand& operand, Axis) { Read(operand.values, operand.transposed); }
  // An operand of a kernel that takes FP8 codes too. It gets those that are written for a GEMM in
  // place of the values, and otherwise the values.
  virtual void ReadValuesOrCodes(Operand& operand) { ReadFactor(operand, Axis::kColumns); }
  // These are known only when a micro-batch runs. `count` is how many rows of `tensor` are not
  // padding. An op that asks for the Batch needs whole samples. OwnBatch gives it the parts of them
  // that are in this rank's rows, which may be empty.
  virtual void Batch(Packing&) {}
  virtual void OwnBatch(Packing&) {}
  virtual void Links(MeshLinks*&) {}
  virtual void Loss(LossSink&) {}
  virtual void Routing(RoutingSums&) {}
  virtual void LiveRows(int64_t& /*count*/, const Tensor& /*tensor*/) {}

 protected:
  virtual void OnTensor(Tensor& tensor, Access access) = 0;
  // A result that the kernel can write in FP8.
  virtual void OnResult(Operand& operand, Access access) {
    IfPresent(operand.values, access);
    IfPresent(operand.transposed, access);
  }
  virtual void OnSink(GradientSink& sink) {
    OnTensor(sink.tensor, sink.accumulate ? Access::kAdd : Access::kWrite);
  }

 private:
  void IfPresent(Tensor& tensor, Access access) {
    if (tensor) OnTensor(tensor, access);
  }
  void WriteOne(Tensor& tensor) { IfPresent(tensor, Access::kWrite); }
  void WriteOne(Operand& operand) { OnResult(operand, Access::kWrite); }
  void WriteOne(GradientSink& sink) {
    if (sink.tensor) OnSink(sink);
  }
};

// The arithmetic of an op. A symbolic activation has one row, so the figures are for one token.
struct Cost {
  double gemm_flops = 0;
  bool fp8 = false;
  // The shorter side of the weight, which decides how near a GEMM comes to the card's rate.
  int64_t gemm_width = 0;
  // For each pair of a token and one that it attends to, within `window` unless that is 0.
  double attention_flops = 0;
  int window = 0;
  // What it moves through memory while no arithmetic hides that.
  double bytes = 0;
};

class Tape;

// A copy of an op of any type, as an op list holds it.
class AnyOp {
 public:
  template <typename Op>
  requires requires(Op op, OperandVisitor& visitor) { op.Operands(visitor); }
  AnyOp(Op op)  // NOLINT(google-explicit-constructor): any op is one.
      : self_(std::make_unique<Holder<Op>>(std::move(op))) {}
  AnyOp(const AnyOp& other) : self_(other.self_->Clone()) {}
  AnyOp(AnyOp&&) noexcept = default;
  AnyOp& operator=(AnyOp other) noexcept {
    self_ = std::move(other.self_);
    return *this;
  }

  const char* name() const { return self_->Call().name; }
  // Null if the op is of another type.
  template <typename Op>
  const Op* As() const {
    return self_->Call().As<Op>();
  }
  void Operands(OperandVisitor& visitor) { self_->Operands(visitor); }
  void RunOn(Backend& backend) const { self_->RunOn(backend); }
  // False if the op has no rule.
  bool Backward(Tape& tape) const { return self_->Backward(tape); }
  // False if the op states none.
  bool GetCost(Cost& cost) const { return self_->GetCost(cost); }
  void Limit(OpLimits& limits) const { self_->Limit(limits); }
  bool is_cheap() const { return self_->IsCheap(); }
  // Null if the op has no such field.
  Tensor* addend() { return self_->Addend(); }
  Tensor* input_bias() { return self_->InputBias(); }

 private:
  struct Interface {
    virtual ~Interface() = default;
    virtual std::unique_ptr<Interface> Clone() const = 0;
    virtual OpCall Call() const = 0;
    virtual void Operands(OperandVisitor& visitor) = 0;
    virtual void RunOn(Backend& backend) const = 0;
    virtual bool Backward(Tape& tape) const = 0;
    virtual bool GetCost(Cost& cost) const = 0;
    virtual void Limit(OpLimits& limits) const = 0;
    virtual bool IsCheap() const = 0;
    virtual Tensor* Addend() = 0;
    virtual Tensor* InputBias() = 0;
  };

  template <typename Op>
  struct Holder final : Interface {
    explicit Holder(Op held) : op(std::move(held)) {}

    std::unique_ptr<Interface> Clone() const override { return std::make_unique<Holder>(op); }
    OpCall Call() const override { return OpCall::Of(op); }
    void Operands(OperandVisitor& visitor) override { op.Operands(visitor); }
    void RunOn(Backend& backend) const override { backend.Run(op); }
    bool Backward(Tape& tape) const override {
      constexpr bool kHasRule = requires { op.Backward(tape); };
      if constexpr (kHasRule) op.Backward(tape);
      return kHasRule;
    }
    bool GetCost(Cost& cost) const override {
      constexpr bool kHasCost = requires { op.cost(); };
      if constexpr (kHasCost) cost = op.cost();
      return kHasCost;
    }
    void Limit(OpLimits& limits) const override {
      if constexpr (requires { op.Limit(limits); }) op.Limit(limits);
    }
    bool IsCheap() const override {
      if constexpr (requires { op.is_cheap(); }) return op.is_cheap();
      return false;
    }
    Tensor* Addend() override {
      if constexpr (requires { op.addend; }) return &op.addend;
      return nullptr;
    }
    Tensor* InputBias() override {
      if constexpr (requires { op.input_bias; }) return &op.input_bias;
      return nullptr;
    }

    Op op;
  };

  std::unique_ptr<Interface> self_;
};

// What a backward rule writes on. The forward tensors that its ops read are what the op saves.
class Tape {
 public:
  virtual ~Tape() = default;

  virtual Tensor GradientOf(const Tensor& result) = 0;
  // Whether anything that trains lies behind this input.
  virtual bool Needs(const Tensor& input) const = 0;
  // Where an input's gradient goes. It is absent for a parameter that is absent or frozen.
  virtual GradientSink Sink(const Tensor& input) = 0;
  // The same for an activation, and a kernel that cannot add to what is there.
  virtual Tensor Fresh(const Tensor& input) = 0;
  // The input, if present, was added to the result. This comes last in a rule.
  virtual void PassOn(const Tensor& result, const Tensor& input) = 0;

  virtual void Add(AnyOp op) = 0;
};

}  // namespace octet::ops
