// libFuzzer's entry points for the target that OCTET_FUZZ_TARGET names. scripts/fuzz runs it in a
// folder of its own.
#include <cstdint>
#include <cstdlib>
#include <iostream>

#include "tests/fuzz/target.h"

namespace {

const octet::fuzz::Target& TheTarget() {
  static const octet::fuzz::Target target = octet::fuzz::OCTET_FUZZ_TARGET();
  return target;
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  std::filesystem::create_directories("corpus");
  int number = 0;
  for (const std::string& seed : TheTarget().seeds) {
    octet::fuzz::Put("corpus/seed-" + std::to_string(++number), seed);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  static const std::filesystem::path scratch = std::filesystem::temp_directory_path();
  const absl::Status status =
      TheTarget().parse({reinterpret_cast<const char*>(bytes), size}, scratch);
  if (!octet::fuzz::IsFinding(status)) return 0;
  std::cerr << status << '\n';
  std::abort();
}
