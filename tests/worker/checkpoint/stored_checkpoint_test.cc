#include "worker/checkpoint/stored_checkpoint.h"

#include "kernels/cpu/backend.h"
#include "tests/testing/fixtures.h"
#include "worker/checkpoint/state_file.h"

namespace octet::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// One parameter of two blocks and a half, as codes with scales.
class Stored : public ::testing::Test {
 protected:
  static constexpr int64_t kSize = 640;
  static constexpr std::array kFormats = {DType::kE4M3, DType::kSquare8, DType::kFourth8};

  Stored() {
    for (int64_t i = 0; i < kSize; ++i) codes_[i] = static_cast<uint8_t>(i % 101);
    manifest_.position = {7, 1, 12, 2};
    manifest_.counters = {5, {1024, 3, 1}, {{"gradient", {{0.1F, 3e-41F}, {}}}}};
    manifest_.parameters = {{parameter_.rows, parameter_.cols, parameter_.parts, kFormats}};
  }

  StateFile FileOf(int64_t begin, int64_t end) {
    StateFile file;
    for (const StateKind kind : kStateKinds) {
      const DType format = kFormats[static_cast<size_t>(kind)];
      const Shard whole = {{codes_.data(), format, 1, kSize, scales_.data()}};
      file.Add(PiecePrefix(manifest_.parameters.front(), kind, 0), whole.Within(begin, end));
    }
    return file;
  }

  // A rank for each range.
  absl::StatusOr<StoredCheckpoint> Save(const std::vector<std::pair<int64_t, int64_t>>& ranges) {
    const fs::path folder = scratch_.path() / std::to_string(++saves_);
    fs::create_directory(folder);
    manifest_.files.clear();
    for (const auto& [begin, end] : ranges) {
      const std::string name = StateFile::NameFor(static_cast<int>(manifest_.files.size()));
      manifest_.files.push_back(FileOf(begin, end).Write(*backend_, folder / name).value());
    }
    OCTET_RETURN_IF_ERROR(WriteFileAtomically(folder / kManifestFile, ManifestText(manifest_)));
    return StoredCheckpoint::Open(folder);
  }

  ScratchFolder scratch_;
  std::unique_ptr<Backend> backend_ = MakeCpuBackend(1);
  Parameter parameter_ = {ParameterKind::kMatrix, 10, 64, {{"w", {10, 64}}}};
  std::vector<uint8_t> codes_ = std::vector<uint8_t>(kSize);
  std::vector<float> scales_ = {0.5, 3, 0.125};
  Manifest manifest_;
  int saves_ = 0;
};

TEST_F(Stored, CodesAndScalesComeBackAsTheyWereUnderAnotherSplit) {
  ASSERT_OK_AND_ASSIGN(const auto checkpoint, Save({{512, 640}, {0, 512}, {640, 640}}));
  std::vector<uint8_t> codes(kSize - 256);
  std::vector<float> scales(2);
  checkpoint.Load(*backend_, parameter_, StateKind::kFirstMoment, Slice::Whole(10, 64),
                  {{codes.data(), DType::kSquare8, 1, kSize - 256, scales.data()}, 256});
  EXPECT_EQ(codes, std::vector(codes_.begin() + 256, codes_.end()));
  EXPECT_THAT(scales, ElementsAre(3, 0.125));

  const Manifest& read = checkpoint.manifest();
  EXPECT_EQ(read.position.skips_in_a_row, 2);
  EXPECT_EQ(read.counters.loss_scale.scale, 1024);
  EXPECT_EQ(read.counters.amax_histories, manifest_.counters.amax_histories);
}

TEST_F(Stored, AnotherFormatGetsEachCodesValueTimesItsScale) {
  ASSERT_OK_AND_ASSIGN(const auto checkpoint, Save({{0, 256}, {256, 640}}));
  std::vector<float> values(kSize);
  checkpoint.Load(*backend_, parameter_, StateKind::kFirstMoment, Slice::Whole(10, 64),
                  {{values.data(), DType::kF32, 1, kSize}});
  for (int64_t i = 0; i < kSize; ++i) {
    ASSERT_EQ(values[i], codes_[i] * codes_[i] * scales_[i / 256]) << i;
  }
}

TEST_F(Stored, ASnapshotGivesTheFileOfItsMoment) {
  const StateFile file = FileOf(0, kSize);
  ASSERT_OK(file.Write(*backend_, scratch_.path() / "direct"));
  std::string snapshot(file.bytes(), 0);
  ASSERT_OK(file.Snap(*backend_, snapshot.data()));
  codes_.assign(kSize, 0);
  ASSERT_OK_AND_ASSIGN(const SavedFile saved,
                       file.Write(snapshot.data(), scratch_.path() / "later", {}));
  EXPECT_EQ(ReadFile(scratch_.path() / "later"), ReadFile(scratch_.path() / "direct"));
  EXPECT_EQ(saved.bytes, fs::file_size(scratch_.path() / "later"));
}

TEST_F(Stored, PiecesThatLeaveAGapOrOverlapAreDamage) {
  for (const auto& first : {std::pair<int64_t, int64_t>(0, 256), {0, 640}}) {
    const absl::Status status = Save({first, {512, 640}}).status();
    EXPECT_TRUE(absl::IsDataLoss(status)) << status;
    EXPECT_THAT(std::string(status.message()), HasSubstr("weight/w@"));
  }
}

TEST_F(Stored, NoChangedByteOfAManifestGoesUnnoticed) {
  const std::string text = ManifestText(manifest_);
  ASSERT_OK(ParseManifest(text));
  for (size_t i = 0; i < text.size(); ++i) {
    std::string changed = text;
    changed[i] ^= 1;
    ASSERT_TRUE(absl::IsDataLoss(ParseManifest(changed).status())) << changed;
    ASSERT_TRUE(absl::IsDataLoss(ParseManifest(text.substr(0, i)).status())) << i;
  }
}

}  // namespace
}  // namespace octet::testing
