#include <algorithm>

#include "tests/fuzz/target.h"
#include "worker/checkpoint/safetensors_reader.h"

namespace octet::fuzz {
namespace {

std::string FileOf(std::string_view header, std::string_view data) {
  return BytesOf<uint64_t>({header.size()}).append(header).append(data);
}

// An input that starts with a brace is a header, a line end and data. It is given the header's
// size, which few mutations would keep right. Any other input is the file itself.
absl::Status Parse(std::string_view bytes, const std::filesystem::path& scratch) {
  const size_t end = std::min(bytes.find('\n'), bytes.size());
  const std::string file =
      bytes.starts_with('{')
          ? FileOf(bytes.substr(0, end), bytes.substr(std::min(end + 1, bytes.size())))
          : std::string(bytes);
  OCTET_ASSIGN_OR_RETURN(const auto reader,
                         SafetensorsReader::Open(Put(scratch / "a.safetensors", file)));
  size_t total = 0;
  for (const auto& [name, tensor] : reader.tensors()) {
    total += tensor.bytes.size();
    OCTET_RETURN_IF_ERROR(
        Holds(file.find(tensor.bytes) != std::string::npos, "a tensor is a part of the file"));
  }
  return Holds(total < file.size(), "tensors do not overlap");
}

}  // namespace

Target Safetensors() {
  const std::string header =
      R"({"__metadata__":{"format":"pt"},"a":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]},)"
      R"("b":{"dtype":"BF16","shape":[],"data_offsets":[8,10]}})";
  return {{header + "\n0123456789", FileOf(header, "0123456789")}, Parse};
}

}  // namespace octet::fuzz
