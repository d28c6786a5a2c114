#include "kernels/ops/delta_rule.h"

#include <cblas.h>

#include <vector>

#include "kernels/cpu/floats.h"

// The recurrence as it is written, a token at a time.

namespace octet::cpu {
namespace {

using Vector = std::vector<float>;

// Backward keeps the state at every so many tokens, and computes those between again.
constexpr int64_t kChunk = 32;

float Dot(const float* a, const float* b, int64_t count) { return cblas_sdot(count, a, 1, b, 1); }

// A query or key scaled to `length`.
struct Normalized {
  Normalized(const float* x, int64_t count, float new_length)
      : values(x, x + count),
        length(new_length),
        factor(length / std::sqrt(Dot(x, x, count) + ops::kDeltaNormEpsilon)) {
    for (float& value : values) value *= factor;
  }

  void AddGradient(const Vector& d_values, float* d_x) const {
    const float along = Dot(values.data(), d_values.data(), std::ssize(values)) / (length * length);
    for (size_t i = 0; i < values.size(); ++i) d_x[i] += factor * (d_values[i] - values[i] * along);
  }

  Vector values;
  float length;
  float factor;
};

// A matrix of keys x values.
class State {
 public:
  explicit State(const ops::DeltaShape& shape)
      : keys_(shape.key_dim), values_(shape.value_dim), cells_(int64_t{keys_} * values_) {}

  void Scale(float factor) {
    for (float& cell : cells_) cell *= factor;
  }
  void AddOuter(const float* by_key, const float* by_value) {
    cblas_sger(CblasRowMajor, keys_, values_, 1, by_key, 1, by_value, 1, cells_.data(), values_);
  }
  // S^T * by_key
  Vector ByValue(const float* by_key) const { return Times(CblasTrans, by_key, Vector(values_)); }
  // S * by_value + addend
  Vector ByKey(const float* by_value, const Vector& addend) const {
    return Times(CblasNoTrans, by_value, addend);
  }
  float Inner(const State& other) const {
    return Dot(cells_.data(), other.cells_.data(), std::ssize(cells_));
  }

 private:
  Vector Times(CBLAS_TRANSPOSE transposed, const float* x, Vector sum) const {
    cblas_sgemv(CblasRowMajor, transposed, keys_, values_, 1, cells_.data(), values_, x, 1, 1,
                sum.data(), 1);
    return sum;
  }

  int keys_;
  int values_;
  Vector cells_;
};

// Where one value head's inputs are in a row, or their gradients.
struct Columns {
  Columns(const ops::DeltaShape& shape, int64_t head)
      : query(head / shape.group() * shape.key_dim),
        key(shape.key_width() + query),
        value(2 * shape.key_width() + head * shape.value_dim),
        b(head),
        a(shape.value_heads + head),
        out(head * shape.value_dim) {}

  int64_t query, key, value, b, a, out;
};

// What one token does to one head's state.
struct Step {
  Normalized query;
  Normalized key;
  ops::DeltaGates gates;
  // The value less what the decayed state has for the key, and that times the strength.
  Vector error;
  Vector update;
};

class Recurrence {
 public:
  explicit Recurrence(const ops::DeltaRuleInputs& in)
      : in_(in), qkv_(Floats::Read(in.qkv)), gates_(Floats::Read(in.gates)) {}

  // Calls visit(head, first row, end row) for each sample. Heads that share keys run on one thread.
  template <typename Visit>
  void ForEachHead(Visit visit) const {
    const int key_heads = in_.shape.key_heads;
    const int group = in_.shape.group();
    const int32_t* starts = in_.packing.host_starts;
#pragma omp parallel for schedule(dynamic)
    for (int task = 0; task < in_.packing.samples * key_heads; ++task) {
      for (int i = 0; i < group; ++i)
        visit(task % key_heads * group + i, starts[task / key_heads], starts[task / key_heads + 1]);
    }
  }

  Step Advance(int head, int64_t row, State& state) const {
    const ops::DeltaShape& shape = in_.shape;
    const Columns at(shape, head);
    const float* qkv = qkv_.row(row);
    const float* gates = gates_.row(row);
    Step step = {{qkv + at.query, shape.key_dim, 1 / std::sqrt(static_cast<float>(shape.key_dim))},
                 {qkv + at.key, shape.key_dim, 1},
                 ops::DeltaGates::Of(gates[at.b], gates[at.a], in_.a_log.as<float>()[head],
                                     in_.dt_bias.as<float>()[head])};
    state.Scale(std::exp(step.gates.log_decay));
    step.error = state.ByValue(step.key.values.data());
    for (int i = 0; i < shape.value_dim; ++i) {
      step.error[i] = qkv[at.value + i] - step.error[i];
      step.update.push_back(step.gates.strength * step.error[i]);
    }
    state.AddOuter(step.key.values.data(), step.update.data());
    return step;
  }

 private:
  const ops::DeltaRuleInputs& in_;
  Floats qkv_;
  Floats gates_;
};

void Forward(const ops::DeltaRule& op) {
  const Recurrence recurrence(op.in);
  const Floats out = Floats::Zeros(op.out);
  recurrence.ForEachHead([&](int head, int64_t begin, int64_t end) {
    State state(op.in.shape);
    for (int64_t row = begin; row < end; ++row) {
      const Step step = recurrence.Advance(head, row, state);
      std::ranges::copy(state.ByValue(step.query.values.data()),
                        out.row(row) + Columns(op.in.shape, head).out);
    }
  });
  out.Store(op.out);
}

class Gradients {
 public:
  explicit Gradients(const ops::DeltaRuleBackward& op)
      : op_(op),
        d_out_(Floats::Read(op.d_out)),
        d_qkv_(Floats::Zeros(op.d_qkv)),
        d_gates_(Floats::Zeros(op.d_gates)),
        d_a_log_(op.in.packing.tokens * op.in.shape.value_heads),
        d_dt_bias_(d_a_log_.size()) {}

  // Takes `d_state` from the gradient of the state after the step to that of the state before it.
  void Reverse(int head, int64_t row, const Step& step, State before, const State& after,
               State& d_state) {
    const ops::DeltaShape& shape = op_.in.shape;
    const Columns at(shape, head);
    const float* d_out = d_out_.row(row) + at.out;
    const float* key = step.key.values.data();
    float* d_qkv = d_qkv_.row(row);
    const Vector zeros(shape.key_dim);
    step.query.AddGradient(after.ByKey(d_out, zeros), d_qkv + at.query);
    d_state.AddOuter(step.query.values.data(), d_out);

    // The gradient of the update becomes that of what the decayed state has for the key.
    Vector d_read = d_state.ByValue(key);
    const float d_strength = Dot(d_read.data(), step.error.data(), shape.value_dim);
    d_gates_.row(row)[at.b] = d_strength * step.gates.strength * (1 - step.gates.strength);
    for (int i = 0; i < shape.value_dim; ++i) {
      d_qkv[at.value + i] = step.gates.strength * d_read[i];
      d_read[i] *= -step.gates.strength;
    }
    const float decay = std::exp(step.gates.log_decay);
    before.Scale(decay);
    step.key.AddGradient(before.ByKey(d_read.data(), d_state.ByKey(step.update.data(), zeros)),
                         d_qkv + at.key);
    d_state.AddOuter(key, d_read.data());

    const float d_log_decay = d_state.Inner(before);
    const int64_t place = row * shape.value_heads + head;
    d_a_log_[place] = d_log_decay * step.gates.log_decay;
    d_gates_.row(row)[at.a] = d_dt_bias_[place] = d_log_decay * step.gates.decay_slope;
    d_state.Scale(decay);
  }

  void Store() const {
    d_qkv_.Store(op_.d_qkv);
    d_gates_.Store(op_.d_gates);
    StoreColumnSums(d_a_log_.data(), op_.in.packing.tokens, op_.d_a_log);
    StoreColumnSums(d_dt_bias_.data(), op_.in.packing.tokens, op_.d_dt_bias);
  }

 private:
  const ops::DeltaRuleBackward& op_;
  Floats d_out_;
  Floats d_qkv_;
  Floats d_gates_;
  // Each token's term.
  Vector d_a_log_;
  Vector d_dt_bias_;
};

void Backward(const ops::DeltaRuleBackward& op) {
  const Recurrence recurrence(op.in);
  Gradients gradients(op);
  recurrence.ForEachHead([&](int head, int64_t begin, int64_t end) {
    State state(op.in.shape);
    std::vector<State> kept;
    for (int64_t row = begin; row < end; ++row) {
      if ((row - begin) % kChunk == 0) kept.push_back(state);
      recurrence.Advance(head, row, state);
    }
    for (State d_state(op.in.shape); !kept.empty(); kept.pop_back()) {
      const int64_t first = begin + (std::ssize(kept) - 1) * kChunk;
      std::vector<State> states = {kept.back()};
      std::vector<Step> steps;
      for (int64_t row = first; row < std::min(end, first + kChunk); ++row) {
        states.push_back(states.back());
        steps.push_back(recurrence.Advance(head, row, states.back()));
      }
      for (int64_t i = std::ssize(steps); i-- > 0;)
        gradients.Reverse(head, first + i, steps[i], states[i], states[i + 1], d_state);
    }
  });
  gradients.Store();
}

const bool kRegistered = Kernels::Register(Forward, Backward);

}  // namespace
}  // namespace octet::cpu
