// octet-gradients JOB OUT.safetensors [CHECKPOINT]: the gradient of the mean loss of a job's first
// step, before clipping, for gradient_check.py. With a checkpoint of the job, its first moments.

#include <iostream>
#include <thread>

#include "common/spec/reader.h"
#include "common/spec/spec.h"
#include "kernels/cpu/backend.h"
#include "kernels/device/cuda_plugin.h"
#include "kernels/device/transfer.h"
#include "worker/checkpoint/safetensors_writer.h"
#include "worker/checkpoint/stored_checkpoint.h"
#include "worker/job/trainer.h"

namespace octet {
namespace {

void Quiet(const std::string&, int64_t, int64_t, const std::string&) {}
int Threads() { return static_cast<int>(std::thread::hardware_concurrency()); }

// In the engine's layout, which is that of nn.Linear also where a checkpoint has the transpose.
// read(id, values) fills in a whole parameter.
template <typename Read>
absl::Status WriteTrained(const ParameterTable& table, const char* out, Read read) {
  std::vector<TensorDeclaration> tensors;
  for (const Parameter& parameter : table.all) {
    if (!parameter.trained) continue;
    for (const ParameterPart& part : parameter.parts) {
      tensors.push_back({part.name, DType::kF32, part.shape});
    }
  }
  OCTET_ASSIGN_OR_RETURN(SafetensorsWriter writer, SafetensorsWriter::Create(out, tensors));
  for (ParameterId id = 0; id < std::ssize(table.all); ++id) {
    if (!table.all[id].trained) continue;
    std::vector<float> values(table.all[id].size());
    OCTET_RETURN_IF_ERROR(read(id, std::span(values)));
    for (const ParameterPart& part : table.all[id].parts) {
      OCTET_RETURN_IF_ERROR(writer.Append(
          {reinterpret_cast<const char*>(&values[part.offset]), part.size() * sizeof(float)}));
    }
  }
  return writer.Finish();
}

absl::Status WriteGradients(const Inputs& inputs, const char* out) {
  OCTET_ASSIGN_OR_RETURN(
      const std::unique_ptr<Backend> backend,
      inputs.spec.resources().device() == "cpu" ? MakeCpuBackend(Threads()) : OpenCudaBackend({}));
  OCTET_ASSIGN_OR_RETURN(const auto trainer, Trainer::Create(inputs, *backend, Quiet));
  // Delayed scaling measures during the first step, and takes its own path from the second on.
  OCTET_RETURN_IF_ERROR(trainer->Step(1).status());
  OCTET_ASSIGN_OR_RETURN(const v1::StepReport report, trainer->Step(1));
  const float mean = 1.0F / report.target_tokens();
  return WriteTrained(inputs.table(), out, [&](ParameterId id, std::span<float> values) {
    const Tensor gradient = trainer->engine().gradient(id).Values(0, std::ssize(values));
    OCTET_RETURN_IF_ERROR(DownloadFloats(*backend, gradient, values));
    for (float& value : values) value *= mean;
    return absl::OkStatus();
  });
}

absl::Status WriteFirstMoments(const Inputs& inputs, const char* out, const char* folder) {
  OCTET_ASSIGN_OR_RETURN(const StoredCheckpoint checkpoint, StoredCheckpoint::Open(folder));
  const std::unique_ptr<Backend> cpu = MakeCpuBackend(Threads());
  return WriteTrained(inputs.table(), out, [&](ParameterId id, std::span<float> values) {
    const Parameter& parameter = inputs.table().all[id];
    checkpoint.Load(*cpu, parameter, StateKind::kFirstMoment,
                    Slice::Whole(parameter.rows, parameter.cols),
                    {{values.data(), DType::kF32, parameter.rows, parameter.cols}});
    return cpu->Synchronize();
  });
}

absl::Status Write(std::span<char*> words) {
  if (words.size() != 2 && words.size() != 3)
    return absl::InvalidArgumentError("usage: octet-gradients JOB OUT.safetensors [CHECKPOINT]");
  OCTET_ASSIGN_OR_RETURN(const v1::JobSpec spec, LoadSpec(words[0], {"optimizer.learning_rate=0"}));
  OCTET_ASSIGN_OR_RETURN(const Inputs inputs, LoadInputs(WithDefaults(spec), Threads(), Quiet));
  return words.size() == 2 ? WriteGradients(inputs, words[1])
                           : WriteFirstMoments(inputs, words[1], words[2]);
}

}  // namespace
}  // namespace octet

int main(int argc, char** argv) {
  const absl::Status status = octet::Write(std::span(argv, argc).subspan(1));
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
