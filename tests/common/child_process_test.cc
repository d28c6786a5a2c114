#include "common/child_process.h"

#include <fcntl.h>

#include "tests/testing/fixtures.h"
#include "tests/testing/programs.h"

namespace octet {
namespace {

using namespace std::chrono_literals;

// A shell whose descriptor 3 the test can read.
struct Shell {
  explicit Shell(const std::string& script) {
    process = ChildProcess::Spawn({.program = "/bin/sh",
                                   .arguments = {"-c", script},
                                   .descriptors = {{3, pipe.write.get()}},
                                   .environment = {{"ADDED", "yes"}, {"HOME", std::nullopt}}})
                  .value();
    pipe.write = Descriptor();
  }

  Pipe pipe = Pipe::Create().value();
  LineReader lines{pipe.read.get()};
  std::unique_ptr<ChildProcess> process;
};

TEST(ChildProcess, GetsItsDescriptorsAndEnvironmentAndReportsItsStatus) {
  Shell shell("echo \"$ADDED ${HOME-unset}\" >&3; exit 7");
  EXPECT_EQ(shell.lines.Next(), "yes unset");
  EXPECT_EQ(shell.lines.Next(), std::nullopt);
  EXPECT_EQ(shell.process->Wait().ToString(), "exited with status 7");
}

TEST(ChildProcess, ThatCannotStartIsAnErrorWithItsPath) {
  const testing::ScratchFolder folder;
  EXPECT_REFUSED(ChildProcess::Spawn({.program = folder.path() / "missing"}), "missing");
}

TEST(ChildProcess, IsKilledIfItIgnoresTheRequestToEnd) {
  Shell shell("trap '' TERM; echo ready >&3; exec sleep 600");
  ASSERT_EQ(shell.lines.Next(), "ready");
  EXPECT_EQ(shell.process->Terminate(10ms).signal, SIGKILL);
}

TEST(ChildProcess, OutlivesTheThreadThatStartedItButNotItsOwner) {
  std::unique_ptr<Shell> shell;
  std::thread([&] { shell = std::make_unique<Shell>("exec sleep 600"); }).join();
  EXPECT_FALSE(shell->process->WaitFor(50ms).has_value());
  const pid_t pid = shell->process->pid();
  shell.reset();
  EXPECT_FALSE(testing::IsRunning(pid));
}

TEST(LineReader, KeepsEmptyAndUnendedLinesAndCutsLongOnes) {
  const std::string full(LineReader::kMaxLineBytes, 'x');
  const testing::ScratchFolder folder;
  const Descriptor file =
      Descriptor::Open(folder.Write("text", "a\n\n" + full + "\n" + full + "y\nlast"), O_RDONLY)
          .value();
  LineReader reader(file.get());
  std::vector<std::string> lines;
  while (const std::optional<std::string> line = reader.Next()) lines.push_back(*line);
  EXPECT_THAT(lines, ::testing::ElementsAre("a", "", full, full, "y", "last"));
}

}  // namespace
}  // namespace octet
