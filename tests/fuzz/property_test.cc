#include <random>

#include "tests/fuzz/target.h"
#include "tests/testing/fixtures.h"

namespace octet::fuzz {
namespace {

constexpr int kMutantsOfASeed = 300;

// Draws with the engine alone, whose numbers the standard fixes.
std::string Mutated(std::string bytes, const std::string& donor, std::mt19937& draw) {
  constexpr std::string_view kTelling{"\0\xFF\x80\"'\\{}[],;:%-9 \t\r\n", 20};
  for (unsigned edits = 1 + draw() % 3; edits > 0 && !bytes.empty(); --edits) {
    const size_t at = draw() % bytes.size();
    const size_t size = 1 + draw() % 12;
    const size_t from = draw() % donor.size();
    switch (draw() % 6) {
      case 0:
        bytes[at] = static_cast<char>(bytes[at] ^ 1 << size % 8);
        break;
      case 1:
        bytes[at] = kTelling[from % kTelling.size()];
        break;
      case 2:
        bytes.insert(at, 1, kTelling[from % kTelling.size()]);
        break;
      case 3:
        bytes.insert(at, donor, from, size);
        break;
      case 4:
        bytes.erase(at, size);
        break;
      default:
        bytes.resize(at);
    }
  }
  return bytes;
}

void CheckMutants(const Target& target) {
  const testing::ScratchFolder scratch;
  // NOLINTNEXTLINE(bugprone-random-generator-seed): each run tries the same cases.
  std::mt19937 draw(1);
  int refused = 0;
  for (const std::string& seed : target.seeds) {
    ASSERT_OK(target.parse(seed, scratch.path())) << ::testing::PrintToString(seed);
    for (int i = 0; i < kMutantsOfASeed; ++i) {
      const std::string bytes = Mutated(seed, target.seeds[i % target.seeds.size()], draw);
      const absl::Status status = target.parse(bytes, scratch.path());
      ASSERT_FALSE(IsFinding(status)) << status << " for " << ::testing::PrintToString(bytes);
      refused += !status.ok();
    }
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, kMutantsOfASeed * target.seeds.size());
}

TEST(DamagedInput, IsSoundOrRefusedAsCsv) { CheckMutants(Csv()); }
TEST(DamagedInput, IsSoundOrRefusedAsJsonRows) { CheckMutants(JsonRows()); }
TEST(DamagedInput, IsSoundOrRefusedAsARow) { CheckMutants(Rows()); }
TEST(DamagedInput, IsSoundOrRefusedAsATemplateWithTurns) { CheckMutants(Turns()); }
TEST(DamagedInput, IsSoundOrRefusedAsATokenizersConfig) { CheckMutants(TokenizerConfigs()); }
TEST(DamagedInput, IsSoundOrRefusedAsADataSetsListing) { CheckMutants(Listings()); }
TEST(DamagedInput, IsSoundOrRefusedAsMetrics) { CheckMutants(Metrics()); }
TEST(DamagedInput, IsSoundOrRefusedAsAManifest) { CheckMutants(Manifests()); }
TEST(DamagedInput, IsSoundOrRefusedAsSafetensors) { CheckMutants(Safetensors()); }
TEST(DamagedInput, IsSoundOrRefusedAsAWeightIndex) { CheckMutants(WeightIndices()); }
TEST(DamagedInput, IsSoundOrRefusedAsASpec) { CheckMutants(Spec()); }
TEST(DamagedInput, IsSoundOrRefusedAsATemplate) { CheckMutants(Templates()); }
TEST(DamagedInput, IsSoundOrRefusedAsATokenFile) { CheckMutants(TokenFiles()); }
TEST(DamagedInput, IsSoundOrRefusedAsATokenizer) { CheckMutants(Tokenizers()); }
TEST(DamagedInput, IsSoundOrRefusedAsAnAdaptersConfig) { CheckMutants(AdapterConfigs()); }
TEST(DamagedInput, IsSoundOrRefusedAsAUsersFile) { CheckMutants(Users()); }

}  // namespace
}  // namespace octet::fuzz
