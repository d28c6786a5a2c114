// Includes run one way, in the order that docs/architecture.md gives.

#include <algorithm>
#include <fstream>
#include <regex>

#include "tests/testing/fixtures.h"

namespace octet::testing {
namespace {

namespace fs = std::filesystem;

// A folder may include those before it.
const std::vector<std::string> kNodeFolders = {"kernels/device",
                                               "kernels/ops",
                                               "kernels/cpu",
                                               "kernels/cuda",
                                               "common",
                                               "worker/graph",
                                               "worker/nn",
                                               "worker/objectives",
                                               "worker/parallel",
                                               "worker/models",
                                               "worker/checkpoint",
                                               "worker/offload",
                                               "worker/optimizers",
                                               "worker/distributed",
                                               "worker/tokenizer",
                                               "worker/hub",
                                               "worker/chat",
                                               "worker/data",
                                               "worker/engine",
                                               "worker/planner",
                                               "worker/tracking",
                                               "worker/tensorboard",
                                               "worker/host",
                                               "worker/job",
                                               "worker/rank",
                                               "worker/daemon"};
// These include only themselves and common/.
const std::vector<std::string> kOtherFolders = {"server", "client"};

int PlaceOf(const std::string& path, const std::vector<std::string>& folders) {
  const auto folder = std::ranges::find_if(
      folders, [&](const std::string& name) { return path.starts_with(name + "/"); });
  return folder == folders.end() ? -1 : static_cast<int>(folder - folders.begin());
}

bool MayInclude(const std::string& file, const std::string& header) {
  if (const int own = PlaceOf(file, kOtherFolders); own >= 0)
    return header.starts_with("common/") || PlaceOf(header, kOtherFolders) == own;
  if (file.starts_with("common/")) return header.starts_with("common/");
  const int place = PlaceOf(header, kNodeFolders);
  return place >= 0 && place <= PlaceOf(file, kNodeFolders);
}

TEST(Includes, OneAgainstTheOrderIsSeen) {
  EXPECT_TRUE(MayInclude("worker/engine/a.cc", "worker/graph/b.h"));
  EXPECT_FALSE(MayInclude("worker/checkpoint/a.cc", "worker/distributed/b.h"));
  EXPECT_FALSE(MayInclude("worker/models/a.cc", "worker/data/b.h"));
  EXPECT_FALSE(MayInclude("worker/unlisted/a.cc", "common/b.h"));
  EXPECT_FALSE(MayInclude("client/a.cc", "server/b.h"));
}

TEST(Includes, RunInTheOrderOfTheFolders) {
  const std::regex include("#include \"((kernels|common|worker|server|client|tests)/.*)\"");
  int seen = 0;
  for (const char* top : {"kernels", "common", "worker", "server", "client"}) {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(SourcePath(top))) {
      const std::string file = top / entry.path().lexically_relative(SourcePath(top));
      std::ifstream text(entry.path());
      std::smatch match;
      for (std::string line; entry.is_regular_file() && std::getline(text, line);) {
        if (!line.starts_with("#include") || !std::regex_match(line, match, include)) continue;
        EXPECT_TRUE(MayInclude(file, match[1])) << file << " includes " << match[1];
        ++seen;
      }
    }
  }
  EXPECT_GT(seen, 500);
}

}  // namespace
}  // namespace octet::testing
