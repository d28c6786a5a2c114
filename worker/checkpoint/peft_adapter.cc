#include "worker/checkpoint/peft_adapter.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/files.h"
#include "common/printable.h"
#include "worker/checkpoint/peft_config.h"
#include "worker/checkpoint/weight_index.h"
#include "worker/models/module_names.h"

namespace octet {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPeftPrefix = "base_model.model.";

bool IsLora(const std::string& name) { return name.ends_with(kLoraA) || name.ends_with(kLoraB); }

}  // namespace

std::string PeftName(const ParameterPart& part, const ModelConfig& config) {
  return std::string(kPeftPrefix) + TransformersName(part.name, config.checkpoint);
}

absl::Status PeftAdapter::Refuse(const std::string& name, const std::string& complaint) const {
  return absl::InvalidArgumentError(
      absl::StrCat(file_.path().string(), ": tensor ", Printable(name), " ", complaint));
}

absl::Status PeftAdapter::AddTensor(const std::string& stored_name, const StoredTensor& tensor,
                                    const ModelConfig& config) {
  if (!stored_name.starts_with(kPeftPrefix) || !HoldsFloats(tensor))
    return Refuse(stored_name, "is not one that PEFT saves; save the adapter with save_pretrained");
  const std::string name = stored_name.substr(kPeftPrefix.size());
  if (IsOfOtherModule(name, config.checkpoint)) {
    // Training on text leaves a vision tower's B at zero, so nothing is lost without it.
    const bool is_zero = tensor.bytes.find_first_not_of('\0') == std::string_view::npos;
    if (name.ends_with(kLoraA) || (name.ends_with(kLoraB) && is_zero)) return absl::OkStatus();
    return Refuse(name,
                  "is trained, but lies outside the text model, and the export would lack it");
  }
  const auto saves_it = [&](const std::string& module) {
    return absl::StrContains(name, module + ".");
  };
  if (!IsLora(name) && std::ranges::none_of(options_.also_train, saves_it)) {
    return Refuse(name,
                  "is neither a linear layer's lora_A or lora_B nor in modules_to_save; merge this "
                  "adapter in PEFT, and train a new one over the result");
  }
  tensors_.emplace(OwnName(name, config.checkpoint), &tensor);
  return absl::OkStatus();
}

absl::StatusOr<PeftAdapter> PeftAdapter::Open(const fs::path& folder, const ModelConfig& config) {
  OCTET_ASSIGN_OR_RETURN(AdapterOptions options, ReadPeftConfig(folder / kAdapterConfigFile));
  if (!Exists(folder / kAdapterWeightsFile) && Exists(folder / "adapter_model.bin")) {
    return absl::InvalidArgumentError(
        folder.string() +
        " has its weights only as adapter_model.bin; load it in PEFT and call save_pretrained");
  }
  OCTET_ASSIGN_OR_RETURN(SafetensorsReader file,
                         SafetensorsReader::Open(folder / kAdapterWeightsFile));
  PeftAdapter adapter(std::move(file));
  adapter.head_name_ = config.checkpoint.head;
  adapter.listed_targets_ = std::exchange(options.targets, {});
  adapter.options_ = std::move(options);
  for (const auto& [name, tensor] : adapter.file_.tensors())
    OCTET_RETURN_IF_ERROR(adapter.AddTensor(name, tensor, config));

  std::set<std::string> adapted;
  std::set<std::string> whole;
  for (const auto& [name, tensor] : adapter.tensors_) {
    if (IsLora(name)) {
      adapted.insert(ModuleOf(ModuleOf(name)));
    } else {
      whole.insert(ModuleOf(name));
    }
  }
  if (adapted.empty())
    return absl::InvalidArgumentError(adapter.file_.path().string() + " holds no LoRA tensors");
  adapter.options_.targets.assign(adapted.begin(), adapted.end());
  adapter.options_.also_train.assign(whole.begin(), whole.end());
  return adapter;
}

absl::Status PeftAdapter::CheckFits(const ParameterTable& base) const {
  const auto lists = [](const std::vector<std::string>& targets, const std::string& module) {
    return std::ranges::any_of(targets,
                               [&](const auto& each) { return TargetNames(each, module); });
  };
  std::map<std::string, std::vector<int64_t>> expected;
  const auto expect = [&](const ParameterPart& part, bool is_linear) {
    const std::string module = ModuleOf(part.name);
    if (std::ranges::count(options_.also_train, module) > 0) {
      expected[part.name] = part.stored_shape();
    } else if (is_linear && (lists(options_.targets, module) || lists(listed_targets_, module))) {
      expected[module + kLoraA] = {options_.rank, part.shape.back()};
      expected[module + kLoraB] = {part.shape.front(), options_.rank};
    }
  };
  for (const Parameter& parameter : base.all) {
    for (const ParameterPart& part : parameter.parts) expect(part, parameter.takes_adapter());
  }
  if (base.head == base.embedding) expect({head_name_, base.all[base.head].parts[0].shape}, false);

  constexpr const char* kAdvice =
      "; the adapter is for another model, so set model.path to the one that it was trained on";
  for (const auto& [name, tensor] : tensors_) {
    if (name.starts_with(ModuleOf(head_name_) + ".lora_"))
      return Refuse(name, "adapts the head, which can only train whole; merge it in PEFT first");
    if (!expected.contains(name))
      return Refuse(name, absl::StrCat("has no place in the model", kAdvice));
    if (tensor->shape == expected[name]) continue;
    return Refuse(name, absl::StrCat("has the shape ", ShapeText(tensor->shape),
                                     " where the model and the rank give ",
                                     ShapeText(expected[name]), kAdvice));
  }
  for (const auto& [name, shape] : expected) {
    if (!tensors_.contains(name)) return Refuse(name, absl::StrCat("is missing", kAdvice));
  }
  return absl::OkStatus();
}

void PeftAdapter::Read(const ParameterPart& part, int64_t begin, std::span<float> values) const {
  ReadStoredPart(*tensors_.at(part.name), part, begin, values);
}

}  // namespace octet
