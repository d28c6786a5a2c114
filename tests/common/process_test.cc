#include <fcntl.h>
#include <unistd.h>

#include "common/child_process.h"
#include "common/file_lock.h"
#include "common/printable.h"
#include "common/rpc/connection.h"
#include "common/rpc/listener.h"
#include "common/work_count.h"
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

TEST(FileLock, AWaiterSharesTheHoldersWorkAndGivesUpWhenThatStops) {
  const testing::ScratchFolder folder;
  const auto open = [&] { return Descriptor::Open(folder.Write("lock", ""), O_RDWR).value(); };
  const Drafts drafts = {folder.path(), "key"};
  Descriptor holder = open();
  ASSERT_OK(AwaitLock(holder.get(), drafts, 100ms));
  const int64_t before = work_count;
  folder.Write("other.draft", "bytes");
  EXPECT_TRUE(absl::IsDeadlineExceeded(AwaitLock(open().get(), drafts, 100ms)));
  EXPECT_EQ(work_count, before);
  folder.Write("key.draft", "bytes");
  EXPECT_TRUE(absl::IsDeadlineExceeded(AwaitLock(open().get(), drafts, 100ms)));
  EXPECT_EQ(work_count, before + 1);
  holder = Descriptor();
  ASSERT_OK(AwaitLock(open().get(), drafts, 100ms));
}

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

TEST(Printable, SpellsOutControlCharactersAndInvalidBytes) {
  EXPECT_EQ(Printable("caf\xc3\xa9\tok\n"), "caf\xc3\xa9\tok\n");
  EXPECT_EQ(Printable("\x1b[2J\r caf\xe9 \xc2\x9b \xe2\x82"),
            R"(\x1b[2J\x0d caf\xe9 \xc2\x9b \xe2\x82)");
}

// None of these opens a socket.

TEST(Address, TellsLoopbackFromWhatOnlyLooksLikeIt) {
  for (const char* text : {"127.0.0.1:1", "127.9.9.9:0", "localhost:7470", "[::1]:65535"}) {
    EXPECT_TRUE(rpc::Address::Parse(text).value().IsLoopback()) << text;
  }
  for (const char* text : {"0.0.0.0:1", "[::]:1", "127.0.0.1.invalid:1", "localhost.invalid:1"}) {
    EXPECT_FALSE(rpc::Address::Parse(text).value().IsLoopback()) << text;
  }
  for (const char* text : {"7470", ":7470", "host", "host:65536", "::1:7470", "http://host:1"}) {
    EXPECT_REFUSED(rpc::Address::Parse(text), text, "HOST:PORT");
  }
}

TEST(Access, BeyondLoopbackAClientNeedsTlsAndATokenOrInsecure) {
  unsetenv("OCTET_TOKEN");
  const testing::ScratchFolder folder;
  const std::string token = folder.Write("token", "secret\n");
  const std::string far = "server.invalid:7470";
  EXPECT_REFUSED(rpc::CheckAccess({.server = far}), "--tls-ca", "--insecure");
  EXPECT_REFUSED(rpc::CheckAccess({.server = far, .tls_ca = "ca.pem"}), "--token-file");
  EXPECT_REFUSED(rpc::CheckAccess({.server = far, .token_file = token}), "--tls-ca");
  ASSERT_OK(rpc::CheckAccess({.server = far, .tls_ca = "ca.pem", .token_file = token}));
  ASSERT_OK(rpc::CheckAccess({.server = far, .insecure = true}));
  EXPECT_REFUSED(rpc::CheckAccess({.token_file = folder.Write("empty", "\n")}), "empty", "token");
}

TEST(Access, BeyondLoopbackAServerNeedsTlsAndTwoTokensOrInsecure) {
  const testing::ScratchFolder folder;
  const std::string one = folder.Write("one", "1");
  const std::string two = folder.Write("two", "2");
  const std::string all = "0.0.0.0:7470";
  using rpc::Listener;
  EXPECT_REFUSED(Listener::Create({.listen = all}), "--tls-cert", "--insecure");
  EXPECT_REFUSED(Listener::Create({.listen = all, .tls_cert = one, .tls_key = two}), "tokens");
  EXPECT_REFUSED(Listener::Create({.listen = all, .token_file = one, .worker_token_file = two}),
                 "TLS");
  ASSERT_OK(Listener::Create({.listen = all, .insecure = true}));
  EXPECT_REFUSED(Listener::Create({.token_file = one}), "--worker-token-file");
  EXPECT_REFUSED(Listener::Create({.token_file = one, .worker_token_file = one}), "same token");
  EXPECT_REFUSED(Listener::Create({.tls_cert = one, .tls_key = two}), one, "PEM");
}

}  // namespace
}  // namespace octet
