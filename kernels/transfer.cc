#include "kernels/transfer.h"

#include <cassert>

namespace octet {

void UploadFloats(Backend& backend, std::span<const float> values, const Tensor& tensor) {
  assert(std::ssize(values) == tensor.size());
  const auto codes = std::make_unique_for_overwrite<char[]>(tensor.bytes());
  Encode(values.data(), tensor.size(), tensor.dtype, codes.get());
  backend.Upload(codes.get(), tensor.bytes(), tensor.data);
}

absl::Status DownloadFloats(Backend& backend, const Tensor& tensor, std::span<float> values) {
  assert(std::ssize(values) == tensor.size());
  const auto codes = std::make_unique_for_overwrite<char[]>(tensor.bytes());
  absl::Status status = backend.Download(tensor.data, tensor.bytes(), codes.get());
  if (status.ok()) Decode(tensor.dtype, codes.get(), tensor.size(), values.data());
  return status;
}

}  // namespace octet
