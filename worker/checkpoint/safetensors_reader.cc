#include "worker/checkpoint/safetensors_reader.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "common/json_object.h"

namespace octet {
namespace {

using nlohmann::json;
using Tensors = std::map<std::string, StoredTensor>;

static_assert(std::endian::native == std::endian::little);

// The format's own limit.
constexpr uint64_t kMaxHeaderBytes = 100'000'000;

struct Format {
  const char* name;
  int64_t bytes;
  std::optional<DType> dtype;
};

constexpr std::array<Format, 15> kFormats = {{
    {"F32", 4, DType::kF32},
    {"BF16", 2, DType::kBF16},
    {"F16", 2, DType::kF16},
    {"F8_E4M3", 1, DType::kE4M3},
    {"F8_E5M2", 1, DType::kE5M2},
    {"I32", 4, DType::kI32},
    {"F64", 8},
    {"I64", 8},
    {"U64", 8},
    {"U32", 4},
    {"I16", 2},
    {"U16", 2},
    {"I8", 1},
    {"U8", 1},
    {"BOOL", 1},
}};

template <typename... Words>
absl::Status Damaged(const Words&... words) {
  return absl::InvalidArgumentError(absl::StrCat(words..., "; download or save the file again"));
}

// Unset unless `entry[key]` is a list of whole numbers from 0 on.
std::optional<std::vector<int64_t>> SizesAt(const json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  std::vector<int64_t> sizes;
  for (const json& size : *list) {
    if (!size.is_number_unsigned() || size.get<uint64_t>() > INT64_MAX) return std::nullopt;
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

absl::StatusOr<StoredTensor> ReadEntry(const json& entry, std::string_view data) {
  if (!entry.contains("dtype")) return Damaged("it has no `dtype`");
  const auto* format = std::find_if(kFormats.begin(), kFormats.end(), [&](const Format& known) {
    return entry["dtype"] == known.name;
  });
  if (format == kFormats.end()) {
    return absl::InvalidArgumentError(absl::StrCat("its `dtype` ", Brief(entry["dtype"]),
                                                   " is unknown; save it as F32, F16 or BF16"));
  }
  const auto shape = SizesAt(entry, "shape");
  if (!shape) return Damaged("its `shape` is not a list of sizes");
  const auto offsets = SizesAt(entry, "data_offsets");
  if (!offsets || offsets->size() != 2 || offsets->front() > offsets->back()) {
    return Damaged("its `data_offsets` are not a start and an end");
  }
  int64_t bytes = format->bytes;
  for (const int64_t size : *shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) return Damaged("its `shape` is too large");
  }
  if (const int64_t span = offsets->back() - offsets->front(); span != bytes) {
    return Damaged("its `shape` needs ", bytes, " bytes but its `data_offsets` span ", span);
  }
  if (offsets->back() > std::ssize(data)) {
    return Damaged("it ends ", offsets->back() - std::ssize(data),
                   " bytes past the end of the file, which is cut off");
  }
  return StoredTensor{format->name, format->dtype, *shape, data.substr(offsets->front(), bytes)};
}

absl::Status CheckTiling(const Tensors& tensors, std::string_view data) {
  std::vector<std::tuple<int64_t, int64_t, const std::string*>> spans;
  for (const auto& [name, tensor] : tensors) {
    spans.emplace_back(tensor.bytes.data() - data.data(), tensor.bytes.size(), &name);
  }
  std::sort(spans.begin(), spans.end());
  int64_t end = 0;
  for (const auto& [begin, size, name] : spans) {
    if (begin != end) {
      return Damaged("tensor ", Brief(*name), ": its `data_offsets` ",
                     begin < end ? "overlap another tensor's" : "leave a gap before it");
    }
    end += size;
  }
  if (end == std::ssize(data)) return absl::OkStatus();
  return Damaged(std::ssize(data) - end, " bytes at its end belong to no tensor");
}

absl::StatusOr<Tensors> ReadTensors(std::string_view file) {
  if (file.starts_with("version https://git-lfs")) {
    return absl::InvalidArgumentError(
        "it is a Git LFS pointer, not the weights; run `git lfs pull` in its folder");
  }
  uint64_t header_bytes = 0;
  if (file.size() < sizeof header_bytes) return Damaged("it is cut off at ", file.size(), " bytes");
  std::memcpy(&header_bytes, file.data(), sizeof header_bytes);
  file.remove_prefix(sizeof header_bytes);
  if (header_bytes > kMaxHeaderBytes) return Damaged("it is not a safetensors file");
  if (header_bytes > file.size()) return Damaged("it is cut off inside its header");

  const absl::StatusOr<json> header = ParseJsonObject(file.substr(0, header_bytes));
  if (!header.ok()) return Damaged("its header is ", header.status().message());
  const std::string_view data = file.substr(header_bytes);
  Tensors tensors;
  for (const auto& [name, entry] : header->items()) {
    if (name == "__metadata__") {
      const auto is_text = [](const json& value) { return value.is_string(); };
      if (entry.is_null() ||
          (entry.is_object() && std::all_of(entry.begin(), entry.end(), is_text))) {
        continue;
      }
      return Damaged("its `__metadata__` is not a map of strings");
    }
    absl::StatusOr<StoredTensor> tensor = ReadEntry(entry, data);
    if (!tensor.ok()) return At("tensor " + Brief(name), tensor.status());
    tensors.emplace(name, *std::move(tensor));
  }
  OCTET_RETURN_IF_ERROR(CheckTiling(tensors, data));
  return tensors;
}

}  // namespace

absl::StatusOr<SafetensorsReader> SafetensorsReader::Open(const std::filesystem::path& path) {
  SafetensorsReader reader;
  reader.path_ = path;
  OCTET_ASSIGN_OR_RETURN(reader.file_, MappedFile::Open(path));
  absl::StatusOr<Tensors> tensors = ReadTensors(reader.file_.bytes());
  if (!tensors.ok()) return At(path.string(), tensors.status());
  reader.tensors_ = *std::move(tensors);
  return reader;
}

}  // namespace octet
