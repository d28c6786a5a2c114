// Tokens, TLS and the folders that a job may use.

#include <grpcpp/channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <future>

#include "tests/e2e/service.h"

namespace octet::testing {
namespace {

using ::testing::HasSubstr;

using Guards = Service;

TEST_F(Guards, EachTokenOpensOnlyItsOwnSide) {
  unsetenv("OCTET_TOKEN");
  const std::string clients = scratch().Write("clients", "for-clients\n");
  const std::string workers = scratch().Write("workers", "for-workers\n");
  StartServer({"--token-file", clients, "--worker-token-file", workers});
  EXPECT_TRUE(absl::IsUnauthenticated(ListNodes().status()));
  client.token_file = scratch().Write("wrong", "for-nobody!");
  EXPECT_TRUE(absl::IsUnauthenticated(TrySubmit(Scripted("")).status()));
  client.token_file = workers;
  EXPECT_TRUE(absl::IsPermissionDenied(Get("any").status()));

  const Outcome refused = RunProgram(worker_program(), {"--server", client.server, "--no-gpus",
                                                        "--name", "n", "--token-file", clients});
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.output, HasSubstr("use the workers'"));

  client.token_file = clients;
  worker_environment["OCTET_TOKEN"] = "for-workers";
  StartWorker("node");
  EXPECT_THAT(Log(RunToEnd("describe").id()).at(0), HasSubstr("no token"));
}

// The status of a call with an empty request.
grpc::StatusCode CallEmpty(const rpc::ConnectionOptions& options, const std::string& path) {
  const rpc::Connection connection = rpc::Connection::Open(options).value();
  const auto context = connection.NewContext();
  const grpc::Slice nothing;
  const grpc::ByteBuffer request(&nothing, 1);
  grpc::ByteBuffer response;
  grpc::GenericStub stub(connection.channel());
  std::promise<grpc::StatusCode> code;
  stub.UnaryCall(context.get(), path, {}, &request, &response,
                 [&](const grpc::Status& status) { code.set_value(status.error_code()); });
  return code.get_future().get();
}

TEST_F(Guards, EveryCallOfTheClientApiNeedsTheClientsToken) {
  unsetenv("OCTET_TOKEN");
  const std::string workers = scratch().Write("workers", "for-workers");
  StartServer(
      {"--token-file", scratch().Write("clients", "for-clients"), "--worker-token-file", workers});
  for (const auto* service : {v1::GetJobRequest::descriptor()->file()->service(0),
                              v1::ListNodesRequest::descriptor()->file()->service(0)}) {
    for (int index = 0; index < service->method_count(); ++index) {
      const std::string path = "/" + service->full_name() + "/" + service->method(index)->name();
      EXPECT_EQ(CallEmpty({.server = client.server}, path), grpc::UNAUTHENTICATED) << path;
      EXPECT_EQ(CallEmpty({.server = client.server, .token_file = workers}, path),
                grpc::PERMISSION_DENIED)
          << path;
    }
  }
}

TEST_F(Guards, RunsAJobOverTlsAndRefusesPlainText) {
  const auto openssl = FindTool("openssl");
  if (!openssl) GTEST_SKIP() << "openssl is not on PATH";
  const Outcome made =
      RunProgram(*openssl, {"req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1", "-subj",
                            "/CN=octet", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout",
                            File("key.pem"), "-out", File("cert.pem")});
  ASSERT_EQ(made.status, 0) << made.output;
  StartServer({"--tls-cert", File("cert.pem"), "--tls-key", File("key.pem")});
  EXPECT_TRUE(absl::IsUnavailable(ListNodes().status()));
  client.tls_ca = File("cert.pem");
  StartWorker("node", {"--tls-ca", client.tls_ca});
  EXPECT_EQ(RunToEnd("").state(), v1::JOB_STATE_SUCCEEDED);
}

TEST_F(Guards, AJobOutsideTheAllowedFoldersNeverStarts) {
  StartServer();
  StartWorker("node", {"--allow-path", scratch().path()});
  const ScratchFolder elsewhere;
  v1::JobSpec spec = Scripted("touch " + File("started"));
  spec.set_output_dir(elsewhere.path());
  const v1::Job job = AwaitEnd(Submit(spec));
  EXPECT_EQ(job.failure().code(), v1::ERROR_CODE_INVALID_INPUT);
  EXPECT_THAT(job.reason(), HasSubstr("--allow-path"));
  EXPECT_FALSE(std::filesystem::exists(File("started")));
  EXPECT_EQ(RunToEnd("").state(), v1::JOB_STATE_SUCCEEDED);
}

}  // namespace
}  // namespace octet::testing
