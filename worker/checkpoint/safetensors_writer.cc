#include "worker/checkpoint/safetensors_writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <cassert>
#include <cerrno>
#include <nlohmann/json.hpp>

namespace octet {
namespace {

constexpr int64_t kFlushBytes = 256 << 20;

}  // namespace

const char* StoredNameOf(DType dtype) {
  switch (dtype) {
    case DType::kF32:
      return "F32";
    case DType::kBF16:
      return "BF16";
    case DType::kF16:
      return "F16";
    case DType::kE4M3:
      return "F8_E4M3";
    case DType::kE5M2:
      return "F8_E5M2";
    case DType::kI32:
      return "I32";
    case DType::kSquare8:
      return "I8";
    case DType::kFourth8:
      return "U8";
  }
  __builtin_unreachable();
}

int64_t TensorDeclaration::bytes() const {
  int64_t total = SizeOf(dtype);
  for (const int64_t size : shape) total *= size;
  return total;
}

absl::StatusOr<SafetensorsWriter> SafetensorsWriter::Create(
    const std::filesystem::path& path, const std::vector<TensorDeclaration>& tensors) {
  SafetensorsWriter writer;
  writer.path_ = path;
  nlohmann::json entries;
  // transformers 4 refuses a file that does not name its framework.
  entries["__metadata__"]["format"] = "pt";
  for (const TensorDeclaration& tensor : tensors) {
    assert(!entries.contains(tensor.name));
    nlohmann::json& entry = entries[tensor.name];
    entry["dtype"] = StoredNameOf(tensor.dtype);
    entry["shape"] = tensor.shape;
    entry["data_offsets"] = {writer.bytes_left_, writer.bytes_left_ + tensor.bytes()};
    writer.bytes_left_ += tensor.bytes();
  }
  std::string& header = writer.header_;
  header = entries.dump();
  // Aligns the data for readers that use it in place.
  header.resize((header.size() + 7) / 8 * 8, ' ');
  const uint64_t length = header.size();
  header.insert(0, reinterpret_cast<const char*>(&length), sizeof length);

  OCTET_ASSIGN_OR_RETURN(writer.file_, Descriptor::Open(path, O_WRONLY | O_CREAT | O_EXCL));
  OCTET_RETURN_IF_ERROR(WriteAll(writer.file_.get(), header, path));
  return writer;
}

absl::Status SafetensorsWriter::Append(std::string_view bytes) {
  assert(std::ssize(bytes) <= bytes_left_);
  bytes_left_ -= std::ssize(bytes);
  OCTET_RETURN_IF_ERROR(WriteAll(file_.get(), bytes, path_));
  unflushed_ += std::ssize(bytes);
  if (unflushed_ < kFlushBytes) return absl::OkStatus();
  unflushed_ = 0;
  // Waits for the last stretch and sends this one off. The disk then sets the writer's pace, so
  // its progress is true, and Finish has no long, silent wait that would pass for a hang.
  constexpr unsigned kFlags = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE;
  if (sync_file_range(file_.get(), 0, 0, kFlags) == 0) return absl::OkStatus();
  const bool unsupported = errno == ENOSYS || errno == EINVAL || errno == EOPNOTSUPP;
  return unsupported ? absl::OkStatus() : FileError("write", path_);
}

absl::Status SafetensorsWriter::Finish() {
  assert(bytes_left_ == 0);
  if (fsync(file_.get()) != 0) return FileError("write", path_);
  return absl::OkStatus();
}

}  // namespace octet
