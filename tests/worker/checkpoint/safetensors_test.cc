#include "tests/testing/fixtures.h"
#include "worker/checkpoint/safetensors_reader.h"
#include "worker/checkpoint/safetensors_writer.h"

namespace octet {
namespace {

using ::testing::ElementsAre;

std::string FileOf(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

absl::StatusOr<SafetensorsReader> OpenBytes(const std::string& bytes) {
  const testing::ScratchFolder scratch;
  return SafetensorsReader::Open(scratch.Write("w.safetensors", bytes));
}

absl::StatusOr<SafetensorsReader> OpenEntry(const std::string& dtype, const std::string& shape,
                                            const std::string& offsets) {
  return OpenBytes(FileOf(
      R"({"t":{"dtype":)" + dtype + R"(,"shape":)" + shape + R"(,"data_offsets":)" + offsets + "}}",
      "12345678"));
}

const char* const kTwoTensors = R"({"__metadata__":{"format":"pt"},)"
                                R"("a":{"data_offsets":[4,8],"dtype":"F32","shape":[]},)"
                                R"("b":{"data_offsets":[0,4],"dtype":"BF16","shape":[1,2]}})";

TEST(Safetensors, ReaderFindsEachTensorsBytes) {
  ASSERT_OK_AND_ASSIGN(const SafetensorsReader file, OpenBytes(FileOf(kTwoTensors, "bbbbaaaa")));
  ASSERT_EQ(file.tensors().size(), 2);
  EXPECT_EQ(file.tensors().at("a").bytes, "aaaa");
  EXPECT_EQ(file.tensors().at("b").bytes, "bbbb");
  EXPECT_EQ(file.tensors().at("b").dtype, DType::kBF16);
  EXPECT_THAT(file.tensors().at("b").shape, ElementsAre(1, 2));
}

TEST(Safetensors, WriterLaysOutTheFormatAndOverwritesNothing) {
  const testing::ScratchFolder scratch;
  const auto path = scratch.path() / "w.safetensors";
  ASSERT_OK_AND_ASSIGN(
      SafetensorsWriter writer,
      SafetensorsWriter::Create(path, {{"b", DType::kBF16, {1, 2}}, {"a", DType::kF32, {}}}));
  ASSERT_OK(writer.Append("bbb"));
  ASSERT_OK(writer.Append("baaaa"));
  ASSERT_OK(writer.Finish());
  EXPECT_REFUSED(SafetensorsWriter::Create(path, {}), "w.safetensors");

  std::string header = kTwoTensors;
  while (header.size() % 8 != 0) header += ' ';
  EXPECT_EQ(ReadFile(path).value(), FileOf(header, "bbbbaaaa"));
}

TEST(Safetensors, OffsetsPastFourGibibytesSurvive) {
  const testing::ScratchFolder scratch;
  const std::string start =
      FileOf(R"({"a":{"dtype":"U8","shape":[5000000000],"data_offsets":[0,5000000000]},)"
             R"("b":{"dtype":"U8","shape":[2],"data_offsets":[5000000000,5000000002]}})",
             "");
  const auto path = scratch.Write("sparse.safetensors", start);
  std::filesystem::resize_file(path, start.size() + 5'000'000'002);
  ASSERT_OK_AND_ASSIGN(const SafetensorsReader file, SafetensorsReader::Open(path));
  EXPECT_EQ(file.tensors().at("b").bytes.data() - file.tensors().at("a").bytes.data(),
            5'000'000'000);
}

TEST(Safetensors, AFileCutAnywhereIsNamedAsCutOff) {
  const std::string whole = FileOf(kTwoTensors, "bbbbaaaa");
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_REFUSED(OpenBytes(whole.substr(0, size)), "w.safetensors", "cut off", "again") << size;
  }
}

TEST(Safetensors, OtherKindsOfFileAreNamed) {
  EXPECT_REFUSED(OpenBytes("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull");
  EXPECT_REFUSED(OpenBytes("<!DOCTYPE html>"), "not a safetensors file");
  EXPECT_REFUSED(OpenBytes(FileOf("{\"a\":\xff", "")), "header", "not valid JSON");
  EXPECT_REFUSED(OpenBytes(FileOf("[]", "")), "header", "not a JSON object");
}

TEST(Safetensors, EveryFieldOfAnEntryIsChecked) {
  ASSERT_OK(OpenEntry(R"("F32")", "[2]", "[0,8]"));
  EXPECT_REFUSED(OpenEntry(R"("Q4")", "[2]", "[0,8]"), "\"t\"", "Q4");
  EXPECT_REFUSED(OpenEntry("32", "[2]", "[0,8]"), "dtype");
  for (const char* shape : {"2", "[-2]", "[2.5]", "[3]", "[4611686018427387906]", "[\"2\"]"}) {
    EXPECT_REFUSED(OpenEntry(R"("F32")", shape, "[0,8]"), "\"t\"", "shape") << shape;
  }
  for (const char* offsets : {"null", "[]", "[0,8,8]", "[8,0]", "[-8,0]", "[0,4]"}) {
    EXPECT_REFUSED(OpenEntry(R"("F32")", "[2]", offsets), "\"t\"", "data_offsets") << offsets;
  }
  EXPECT_REFUSED(OpenBytes(FileOf(R"({"t":5})", "")), "\"t\"", "dtype");
  EXPECT_REFUSED(OpenBytes(FileOf(R"({"__metadata__":{"step":5}})", "")), "__metadata__");
}

TEST(Safetensors, TensorsMustFillTheFileExactly) {
  EXPECT_REFUSED(OpenEntry(R"("F32")", "[1]", "[4,8]"), "gap");
  EXPECT_REFUSED(OpenEntry(R"("F32")", "[1]", "[0,4]"), "4 bytes", "no tensor");
  EXPECT_REFUSED(OpenBytes(FileOf(R"({"a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]},)"
                                  R"("b":{"dtype":"U8","shape":[2],"data_offsets":[1,3]}})",
                                  "123")),
                 "\"b\"", "overlap");
}

}  // namespace
}  // namespace octet
