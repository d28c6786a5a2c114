#include "client/bench.h"

#include <nlohmann/json.hpp>

#include "tests/client/invocation.h"

namespace octet::client {
namespace {

using ::testing::HasSubstr;

v1::Bench Speeds(double bf16, double fp8) {
  v1::Bench bench;
  for (const auto& [compute, speed] : {std::pair("bf16", bf16), std::pair("fp8", fp8)}) {
    v1::BenchRun& run = *bench.add_runs();
    run.set_compute(compute);
    run.set_tokens_per_second(speed);
  }
  return bench;
}

TEST(OctetBench, SaysWhetherFp8IsFaster) {
  EXPECT_THAT(RenderBench(Speeds(1000, 1400)), HasSubstr("FP8 is 1.40 times as fast"));
  EXPECT_THAT(RenderBench(Speeds(1000, 1005)), HasSubstr("FP8 is no faster"));
  EXPECT_THAT(RenderBench(Speeds(1000, 900)), HasSubstr("FP8 is no faster"));
}

TEST(OctetBench, SaysWhyAFormatCannotRun) {
  v1::Bench bench = Speeds(1000, 0);
  bench.mutable_runs(1)->set_problem("the A100 has no FP8");
  EXPECT_THAT(RenderBench(bench), HasSubstr("FP8 cannot run: the A100 has no FP8"));
  EXPECT_THAT(RenderBench(bench), HasSubstr("1,000"));
}

TEST(OctetBench, TrainsTheSameStepsInBothFormatsAndWritesNothing) {
  const testing::ScratchFolder scratch;
  const std::filesystem::path output = scratch.path() / "out";
  const Outcome outcome =
      Invocation({"bench", testing::SourcePath("tests/golden/qwen2/job.yaml"), "--json", "--steps",
                  "2", "--set", "output_dir=" + output.string()})
          .Finish();
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const nlohmann::json runs = nlohmann::json::parse(outcome.out)["runs"];
  const double fifth_loss = nlohmann::json::parse(
      ReadFile(testing::SourcePath("tests/golden/qwen2/expected.json")).value())["loss"][4];
  ASSERT_EQ(runs.size(), 2);
  for (const nlohmann::json& run : runs) {
    EXPECT_EQ(run["plan"]["spec"]["precision"]["compute"], run["compute"]);
    EXPECT_NEAR(run["loss"].get<double>(), fifth_loss, 0.01 * fifth_loss);
    EXPECT_THAT(run["ops"].dump(), HasSubstr(run["compute"].get<std::string>() + " forward"));
  }
  EXPECT_FALSE(std::filesystem::exists(output));
}

}  // namespace
}  // namespace octet::client
