#include "tests/fuzz/target.h"

#include <fstream>

namespace octet::fuzz {

std::filesystem::path Put(const std::filesystem::path& path, std::string_view bytes) {
  // Some file systems wait for the disk when a file is truncated and written again.
  std::filesystem::remove(path);
  std::ofstream file;
  file.exceptions(std::ios::failbit | std::ios::badbit);
  file.open(path, std::ios::binary);
  file << bytes << std::flush;
  return path;
}

}  // namespace octet::fuzz
