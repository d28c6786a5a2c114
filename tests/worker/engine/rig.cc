#include "tests/worker/engine/rig.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "common/spec/reader.h"
#include "kernels/cpu/backend.h"
#include "kernels/device/cuda_plugin.h"
#include "kernels/device/random.h"
#include "kernels/device/transfer.h"
#include "worker/engine/initial_weights.h"

namespace octet::testing {

Samples Samples::Random(const std::vector<int>& lengths, int64_t vocab_size) {
  std::vector<Row> rows(lengths.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    for (int i = 0; i < lengths[row]; ++i) {
      rows[row].input_ids.push_back(RandomBits(RandomBits(3, row), i) % vocab_size);
    }
  }
  return Samples(rows);
}

Samples Samples::Golden(const std::string& family) {
  std::vector<Row> rows;
  std::ifstream file(SourcePath("tests/golden/" + family + "/train.jsonl"));
  for (std::string line; std::getline(file, line);) {
    const nlohmann::json row = nlohmann::json::parse(line);
    rows.push_back({row["input_ids"], row.value("labels", std::vector<int32_t>())});
  }
  return Samples(rows);
}

void Samples::Read(int64_t sample, std::span<int32_t> input_ids, std::span<int32_t> labels) const {
  const Row& row = rows_[sample];
  const std::vector<int32_t>& targets = row.labels.empty() ? row.input_ids : row.labels;
  std::copy(row.input_ids.begin(), row.input_ids.end(), input_ids.begin());
  std::copy(targets.begin(), targets.end(), labels.begin());
}

std::vector<int64_t> Samples::All() const {
  std::vector<int64_t> numbers(rows_.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

std::vector<double> Golden(const std::string& family, const std::string& key) {
  std::ifstream file(SourcePath("tests/golden/" + family + "/expected.json"));
  return nlohmann::json::parse(file).at(key);
}

ModelConfig GoldenConfig(const std::string& family, const std::string& changes) {
  std::ifstream file(SourcePath("tests/golden/" + family + "/config.json"));
  nlohmann::json config = nlohmann::json::parse(file);
  config.update(nlohmann::json::parse("{" + changes + "}"));
  const ScratchFolder scratch;
  return ReadModelConfig(scratch.Write("config.json", config.dump())).value();
}

TrainingOptions GoldenOptions(const std::string& family) {
  const v1::JobSpec spec =
      LoadSpec(SourcePath("tests/golden/" + family + "/job.yaml"), {"output_dir=unused"}).value();
  return {.freeze = {spec.training().freeze().begin(), spec.training().freeze().end()},
          .balance_weight = spec.objective().balance_weight()};
}

ParameterId Find(const ParameterTable& table, const std::string& name) {
  for (ParameterId id = 0;; ++id) {
    for (const ParameterPart& part : table.all.at(id).parts) {
      if (part.name.find(name) != std::string::npos) return id;
    }
  }
}

std::vector<std::string> Architectures(const Backend& backend) {
  const std::set<std::string> repeats = {
      "llama2",       "llama3",     "smollm2",           "mistral",
      "llama_biased", "qwen3_yarn", "gemma3_multimodal", "frozen_half",
      "frozen_parts"};
  std::vector<std::string> names = Families();
  // Most golden models' experts and linear attention have widths that a GPU does not take.
  std::erase_if(names, [&](const std::string& name) {
    const ModelConfig config = GoldenConfig(name);
    const bool needs_cpu = config.balance_coefficient || name == "qwen3_5";
    return repeats.contains(name) || (backend.device().is_gpu() && needs_cpu);
  });
  return names;
}

Backend& Cpu() {
  static const std::unique_ptr<Backend> backend = MakeCpuBackend(1);
  return *backend;
}

Layout Holding(int64_t tokens, const Precision& precision) {
  return {precision, tokens, 64, static_cast<int>(tokens)};
}

int64_t PlannedBytes(Backend& backend, const ModelConfig& config, const Layout& layout) {
  const Graph graph = Trace(config).value();
  return Engine::Measure(backend, Stage::Of(graph, layout, 0).value(), layout).device.used();
}

int64_t StateBytesOf(const ParameterTable& table, const Layout& layout) {
  return TrainingState::Measure(Cpu(), table, {{ReplicaSet::OfAll(table, {}, 0)}}, layout)
      .device.used();
}

double RelativeDistance(const std::vector<float>& actual, const std::vector<float>& expected) {
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  return std::sqrt(error / norm);
}

ModelConfig Deep(const std::string& family) {
  return GoldenConfig(
      family, family == std::string("gpt2")
                  ? R"("n_layer": 5)"
                  : R"("num_hidden_layers": 5, "layer_types": null, "sliding_window_pattern": 2)");
}

// Within the smallest vocabulary in tests/golden.
Samples Uneven() { return Samples::Random({60, 50, 7, 33, 14}, 61); }

Layout Small(const Precision& precision) {
  Layout layout = Holding(64, precision);
  layout.deterministic = true;
  return layout;
}

void OnDevice::SetUp() {
  auto opened = GetParam() == "cpu" ? MakeCpuBackend(1) : OpenCudaBackend({});
  if (!opened.ok()) GTEST_SKIP() << opened.status().message();
  backend_ = *std::move(opened);
}

Precision Fp16() { return {.activations = DType::kF16}; }

Precision O2() {
  using enum DType;
  return {kBF16, true, {}, kF16, kE4M3, kE4M3, kE4M3};
}

Precision Bf16() { return {.activations = DType::kBF16}; }

Precision Fp8(bool delayed) { return {DType::kBF16, true, {.delayed = delayed}}; }

Precision WithFp8GluInputs() { return {DType::kBF16, true, {.glu_inputs = true}}; }

Rig::Rig(Backend& backend, ModelConfig model, const Layout& layout, const EngineSettings& settings,
         const TrainingOptions& options)
    : config(std::move(model)),
      graph(Trace(config, options).value()),
      ops(backend),
      engine(Engine::Create(backend, graph, layout, settings).value()) {
  DrawWeights(ops, config, table, 1, *engine);
}

Rig::Rig(Backend& backend, const std::string& family, const Layout& layout,
         const std::optional<TrainingOptions>& options)
    : Rig(backend, GoldenConfig(family), layout, {}, options.value_or(GoldenOptions(family))) {
  LoadWeights(
      ops, PretrainedWeights::Open(SourcePath("tests/golden/" + family), config, table).value(),
      table, [](const auto&...) {}, *engine);
}

std::vector<float> Rig::Read(const Tensor& tensor) const {
  std::vector<float> values(tensor.size());
  EXPECT_EQ(DownloadFloats(ops, tensor, values), absl::OkStatus());
  return values;
}

void Rig::Write(ParameterId id, const std::vector<float>& values) const {
  UploadFloats(ops, values, engine->weight(id));
  engine->WeightsChanged();
}

namespace {

std::vector<float> Joined(const Rig& rig, Tensor (Engine::*tensor)(ParameterId) const) {
  std::vector<float> all;
  for (ParameterId id = 0; id < std::ssize(rig.table.all); ++id) {
    const std::vector<float> values = rig.Read((*rig.engine.*tensor)(id));
    all.insert(all.end(), values.begin(), values.end());
  }
  return all;
}

}  // namespace

std::vector<float> Rig::Weights() const { return Joined(*this, &Engine::weight); }
std::vector<float> Rig::Gradients() const { return Joined(*this, &Engine::gradient); }

StepResult Rig::Step(const Samples& samples, double learning_rate) const {
  // In a job, the data's checks see to this.
  for (const int64_t sample : samples.All())
    EXPECT_LT(std::ranges::max(samples.row(sample).input_ids), table.all[table.embedding].rows);
  return engine->Step(samples, samples.All(), learning_rate).value();
}

PassResult Rig::Evaluate(const Samples& samples) const {
  return engine->Evaluate(samples, samples.All()).value();
}

}  // namespace octet::testing
