#pragma once

#include <string>
#include <vector>

// For making up the content of files.
namespace octet::testing {

// The bytes of `values` as they lie in memory.
template <typename T>
std::string BytesOf(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

inline std::string Repeated(const std::string& text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) result += text;
  return result;
}

}  // namespace octet::testing
