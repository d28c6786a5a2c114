#include <filesystem>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "common/files.h"
#include "tests/testing/fixtures.h"

namespace octet {
namespace {

// A kernel without the wait races with the one before it, which results would seldom show.
TEST(KernelSource, EveryCudaKernelFirstAwaitsThePreviousOne) {
  constexpr std::string_view kKernel = "__global__";
  int kernels = 0;
  for (const auto& file :
       std::filesystem::recursive_directory_iterator(testing::SourcePath("kernels/cuda"))) {
    if (!file.is_regular_file()) continue;
    ASSERT_OK_AND_ASSIGN(const std::string text, ReadFile(file.path()));
    for (size_t at = text.find(kKernel); at != std::string::npos; at = text.find(kKernel, at + 1)) {
      const size_t body = text.find('{', at) + 1;
      std::string first = text.substr(body, text.find(';', body) - body);
      absl::StripAsciiWhitespace(&first);
      EXPECT_EQ(first, "AwaitPreviousKernel()")
          << file.path() << ": " << text.substr(at, body - at);
      ++kernels;
    }
  }
  EXPECT_GT(kernels, 0);
}

}  // namespace
}  // namespace octet
