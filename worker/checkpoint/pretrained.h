#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/status.h"
#include "worker/checkpoint/mxfp4_tensor.h"
#include "worker/checkpoint/quantized_tensor.h"
#include "worker/graph/parameter.h"
#include "worker/models/config.h"

namespace octet {

// The weights of a Hugging Face model folder: model.safetensors, or the shards that
// model.safetensors.index.json lists, each tensor in F32, F16 or BF16, or quantised as the config
// says.
class PretrainedWeights {
 public:
  // Succeeds only if the folder holds exactly the table's parts, in their shapes, and the config's
  // other modules. Stored RoPE and mask buffers are ignored. A tied matrix may be there under
  // either name, or under both if equal. The config's added rows are not in the folder, and read as
  // the mean of those that are. Adapters are not looked for.
  static absl::StatusOr<PretrainedWeights> Open(const std::filesystem::path& folder,
                                                const ModelConfig& config,
                                                const ParameterTable& table, bool hashed = false);

  // Fills `values` from value `begin` of a part of that table. Safe from several threads.
  void Read(const ParameterPart& part, int64_t begin, std::span<float> values) const;
  bool is_quantized() const { return !quantized_.empty(); }
  // If so, for a part of a parameter that may be quantised.
  const QuantizedTensor& Quantized(const ParameterPart& part) const {
    return quantized_.at(part.name);
  }
  // A hash of all weights of the text model, which does not depend on how they are split into
  // files. Empty unless the table has adapters, or they were opened as `hashed`.
  const std::string& hash() const { return hash_; }

  // The tensors beside the language model, by their stored names, and the stored name of a part.
  const std::map<std::string, StoredTensor>& other_tensors() const { return other_tensors_; }
  const std::string& StoredName(const ParameterPart& part) const { return names_.at(part.name); }
  // The one tensor that has all of a parameter's experts, if the checkpoint has them so.
  std::optional<ParameterPart> StoredAsOne(const Parameter& parameter) const;

 private:
  PretrainedWeights() = default;

  // `part` is as the folder has it. Takes what else belongs to it out of `found`.
  absl::Status AddPart(const Parameter& parameter, const ParameterPart& part,
                       const ModelConfig& config, FoundTensors& found);
  absl::Status PartFusedExperts(const Parameter& parameter, FoundTensors& found);

  std::vector<SafetensorsReader> files_;
  std::string hash_;
  std::map<std::string, QuantizedTensor> quantized_;
  std::map<std::string, Mxfp4Tensor> mxfp4_;
  std::map<std::string, StoredTensor> parts_;
  std::map<std::string, std::string> names_;
  std::map<std::string, StoredTensor> other_tensors_;
  // Of the parts that have added rows.
  std::map<std::string, std::vector<float>> mean_rows_;
};

}  // namespace octet
