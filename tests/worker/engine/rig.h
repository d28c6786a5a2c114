#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tests/testing/fixtures.h"
#include "worker/engine/engine.h"
#include "worker/models/trace.h"

namespace octet::testing {

// Samples in memory. A sample without labels has its tokens as labels.
class Samples final : public Dataset {
 public:
  struct Row {
    std::vector<int32_t> input_ids;
    std::vector<int32_t> labels;
  };

  explicit Samples(std::vector<Row> rows) : rows_(std::move(rows)) {}
  static Samples Random(const std::vector<int>& lengths, int64_t vocab_size);
  // The training data of a family in tests/golden.
  static Samples Golden(const std::string& family);

  int64_t size() const override { return std::ssize(rows_); }
  int32_t Length(int64_t sample) const override { return rows_[sample].input_ids.size(); }
  void Read(int64_t sample, std::span<int32_t> input_ids, std::span<int32_t> labels) const override;

  const Row& row(int64_t sample) const { return rows_[sample]; }
  std::vector<int64_t> All() const;

 private:
  std::vector<Row> rows_;
};

// A list of numbers from a family's expected.json, which transformers computed.
std::vector<double> Golden(const std::string& family, const std::string& key);
// `changes` are members of a JSON object, written over the config.json.
ModelConfig GoldenConfig(const std::string& family, const std::string& changes = "");
// With what the family's job freezes.
TrainingOptions GoldenOptions(const std::string& family);
// The first parameter with a part whose name contains this.
ParameterId Find(const ParameterTable& table, const std::string& name);

Backend& Cpu();
// The families that the back end can run, without those that run the same ops as another.
std::vector<std::string> Architectures(const Backend& backend = Cpu());

Layout Holding(int64_t tokens, const Precision& precision = {});
// What an engine would allocate on the device.
int64_t PlannedBytes(Backend& backend, const ModelConfig& config, const Layout& layout);
// The same for the weights, gradients and moments alone.
int64_t StateBytesOf(const ParameterTable& table, const Layout& layout);
double RelativeDistance(const std::vector<float>& actual, const std::vector<float>& expected);

// A family with five layers.
ModelConfig Deep(const std::string& family);
// A deterministic layout of 64 tokens, and samples that make three micro-batches of it, one of them
// with rows unused.
Layout Small(const Precision& precision);
Samples Uneven();

// What holds on both back ends.
class OnDevice : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  Backend& backend() { return *backend_; }

 private:
  std::unique_ptr<Backend> backend_;
};

Precision Fp16();
// MS-AMP's O2.
Precision O2();
Precision Bf16();
Precision Fp8(bool delayed = true);
Precision WithFp8GluInputs();

// An engine with all that it needs. Failures to set it up end the test program.
class Rig {
 public:
  // With weights from the seed.
  Rig(Backend& backend, ModelConfig model, const Layout& layout,
      const EngineSettings& settings = {}, const TrainingOptions& options = {});
  // With a family's golden weights, and by default its job's options.
  Rig(Backend& backend, const std::string& family, const Layout& layout,
      const std::optional<TrainingOptions>& options = std::nullopt);

  std::vector<float> Read(const Tensor& tensor) const;
  void Write(ParameterId id, const std::vector<float>& values) const;
  // Of all parameters, end to end.
  std::vector<float> Weights() const;
  std::vector<float> Gradients() const;

  StepResult Step(const Samples& samples, double learning_rate = 0) const;
  PassResult Evaluate(const Samples& samples) const;

  const ModelConfig config;
  const Graph graph;
  const ParameterTable& table = graph.parameters;
  Backend& ops;
  const std::unique_ptr<Engine> engine;
};

}  // namespace octet::testing
