#include "worker/checkpoint/state_file.h"

#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/content_hash.h"
#include "common/work_count.h"
#include "worker/checkpoint/safetensors_writer.h"

namespace octet {
namespace {

constexpr int64_t kChunkBytes = 4 << 20;

}  // namespace

std::string StateFile::NameFor(int rank) { return absl::StrFormat("rank-%05d.safetensors", rank); }

void StateFile::Add(const std::string& piece_prefix, const Shard& shard) {
  const auto add = [&](const std::string& name, const Tensor& tensor) {
    if (tensor.size() == 0) return;
    entries_.push_back({name, tensor, bytes_});
    bytes_ += tensor.bytes();
  };
  const std::string name = absl::StrCat(piece_prefix, shard.offset);
  add(name, shard.values);
  add(name + kScalesSuffix, shard.values.Scales());
}

absl::Status StateFile::Snap(Backend& backend, char* snapshot) const {
  for (const auto& [name, tensor, offset] : entries_) {
    OCTET_RETURN_IF_ERROR(backend.Download(tensor.data, tensor.bytes(), snapshot + offset));
    NoteWork();
  }
  return absl::OkStatus();
}

absl::StatusOr<SavedFile> StateFile::Write(Backend& backend,
                                           const std::filesystem::path& path) const {
  const auto buffer = std::make_unique_for_overwrite<char[]>(kChunkBytes);
  return WriteFrom(
      [&](const Entry& entry, int64_t begin, int64_t count) -> absl::StatusOr<const char*> {
        OCTET_RETURN_IF_ERROR(
            backend.Download(entry.tensor.as<char>() + begin, count, buffer.get()));
        return buffer.get();
      },
      path);
}

absl::StatusOr<SavedFile> StateFile::Write(const char* snapshot, const std::filesystem::path& path,
                                           const std::stop_token& stop) const {
  return WriteFrom(
      [&](const Entry& entry, int64_t begin, int64_t) -> absl::StatusOr<const char*> {
        if (stop.stop_requested()) return absl::CancelledError("the save was given up");
        return snapshot + entry.offset + begin;
      },
      path);
}

absl::StatusOr<SavedFile> StateFile::WriteFrom(const Source& source,
                                               const std::filesystem::path& path) const {
  std::vector<TensorDeclaration> tensors;
  tensors.reserve(entries_.size());
  for (const Entry& entry : entries_) {
    tensors.push_back({entry.name, entry.tensor.dtype, {entry.tensor.size()}});
  }
  SavedFile saved = {path.filename()};
  ContentHash hash;
  const auto count_in = [&](std::string_view bytes) {
    hash.Add(bytes);
    saved.bytes += std::ssize(bytes);
    NoteWork();
  };
  OCTET_ASSIGN_OR_RETURN(SafetensorsWriter writer, SafetensorsWriter::Create(path, tensors));
  count_in(writer.header());
  for (const Entry& entry : entries_) {
    for (int64_t begin = 0; begin < entry.tensor.bytes(); begin += kChunkBytes) {
      const int64_t count = std::min(kChunkBytes, entry.tensor.bytes() - begin);
      OCTET_ASSIGN_OR_RETURN(const char* const data, source(entry, begin, count));
      const std::string_view bytes(data, count);
      count_in(bytes);
      OCTET_RETURN_IF_ERROR(writer.Append(bytes));
    }
  }
  OCTET_RETURN_IF_ERROR(writer.Finish());
  saved.checksum = hash.Hex();
  return saved;
}

}  // namespace octet
