#include "worker/job/exporter.h"

#include <algorithm>

#include "common/work_count.h"
#include "kernels/device/transfer.h"
#include "worker/checkpoint/merge.h"

namespace octet {

absl::Status Exporter::Write(const std::filesystem::path& folder) {
  const DType dtype =
      trainer_.plan().spec().precision().compute() == "fp32" ? DType::kF32 : DType::kBF16;
  ParameterId collected = kNoParameter;
  std::vector<float> whole;
  const auto read = [&](ParameterId id, int64_t offset, std::span<float> values) -> absl::Status {
    if (attempt_.world.alone()) {
      return DownloadFloats(attempt_.backend,
                            trainer_.engine().weight(id).Values(offset, std::ssize(values)),
                            values);
    }
    if (std::exchange(collected, id) != id) {
      OCTET_RETURN_IF_ERROR(attempt_.world.ExchangeOne(id).status());
      OCTET_ASSIGN_OR_RETURN(whole, trainer_.engine().CollectWeights(id));
    }
    std::copy_n(whole.begin() + offset, values.size(), values.begin());
    return absl::OkStatus();
  };
  const ExportSource source = {inputs_.export_files, inputs_.config,
                               inputs_.weights ? &*inputs_.weights : nullptr};
  const bool has_adapters = table_.has_adapters();
  if (has_adapters && !inputs_.spec.adapter().merge())
    return ExportAdapter(source, table_, read, folder);
  // Other modules, and the base under adapters, are read from the source's files, which must still
  // be those that were opened.
  const auto check = [&] {
    return source.is_whole() || has_adapters ? inputs_.weight_files.Check() : absl::OkStatus();
  };
  OCTET_RETURN_IF_ERROR(check());
  const ReadValues values = has_adapters ? MergingAdapters(read, table_, *source.weights) : read;
  OCTET_RETURN_IF_ERROR(ExportModel(source, table_, dtype, values, folder, attempt_.progress));
  return check();
}

absl::Status Exporter::Serve() {
  for (;;) {
    OCTET_ASSIGN_OR_RETURN(const std::vector<ParameterId> asked,
                           attempt_.world.ExchangeOne(kNoParameter));
    if (asked.front() == kNoParameter) return absl::OkStatus();
    OCTET_RETURN_IF_ERROR(trainer_.engine().CollectWeights(asked.front()).status());
    NoteWork();
  }
}

absl::Status Exporter::End() { return attempt_.world.ExchangeOne(kNoParameter).status(); }

}  // namespace octet
