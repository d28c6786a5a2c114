
#include "worker/data/packing.h"

#include "tests/testing/fixtures.h"
#include "tests/worker/data/lengths.h"

namespace octet {
namespace {

using ::testing::ElementsAre;
using ::testing::UnorderedElementsAre;

TEST(Pack, BalancesTokensOverTheFewestMicroBatches) {
  EXPECT_THAT(Pack(Lengths({4, 4, 4, 4}), UpTo(4), 12, 8),
              ElementsAre(Samples{0, 2}, Samples{1, 3}));
  // Dealing each to the emptier of two would give 7 and 5.
  EXPECT_THAT(Pack(Lengths({3, 2, 3, 2, 2}), UpTo(5), 6, 8),
              UnorderedElementsAre(Samples{0, 2}, Samples{1, 3, 4}));
  // Filling each in turn would take three.
  EXPECT_EQ(Pack(Lengths({8, 8, 2, 2, 2, 2}), UpTo(6), 16, 3).size(), 2);
  EXPECT_THAT(Pack(Lengths({4}), {}, 12, 8), ElementsAre());
}

TEST(Pack, KeepsEverySampleWithinBothLimits) {
  for (int seed = 1; seed <= 100; ++seed) {
    const Lengths data = RandomLengths(seed, 64, seed);
    const int capacity = 64 + seed % 7 * 30;
    const int max_samples = 1 + seed % 9;
    const Steps packed = Pack(data, UpTo(seed), capacity, max_samples);
    EXPECT_EQ(Sorted(Joined(packed)), UpTo(seed));
    for (const Samples& micro_batch : packed) {
      EXPECT_FALSE(micro_batch.empty());
      EXPECT_LE(micro_batch.size(), max_samples);
      EXPECT_LE(data.TokensOf(micro_batch), capacity);
    }
  }
}

}  // namespace
}  // namespace octet
