// Times a real octet-server with 500 simulated workers and 10,000 queued jobs. Each worker has a
// connection of its own and runs a job of eight ranks, which reports a step every second. Exits
// with 1 if a target is missed.

#include <curl/curl.h>
#include <grpcpp/create_channel.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <deque>
#include <mutex>
#include <thread>

#include "absl/strings/str_cat.h"
#include "octet/v1/job_service.grpc.pb.h"
#include "octet/v1/worker_service.grpc.pb.h"
#include "tests/testing/cluster.h"

namespace octet {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr int kWorkers = 500;
constexpr int kGpus = 8;
constexpr int kQueued = 10'000;
constexpr int kTimedSubmits = 1000;

std::shared_ptr<grpc::Channel> Dial(const std::string& server) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel(server, grpc::InsecureChannelCredentials(), arguments);
}

class Worker {
 public:
  Worker(const std::string& server, int number)
      : stub_(v1::WorkerService::NewStub(Dial(server))), stream_(stub_->Connect(&context_)) {
    v1::ConnectRequest message;
    v1::Hello& hello = *message.mutable_hello();
    hello.set_name(absl::StrCat("node-", number));
    hello.set_instance("1");
    hello.set_supports_recovery(true);
    for (int ordinal = 0; ordinal < kGpus; ++ordinal) {
      v1::Gpu& gpu = *hello.add_gpus();
      gpu.set_ordinal(ordinal);
      gpu.set_name("NVIDIA H100 80GB HBM3");
    }
    stream_->Write(message);
    reader_ = std::jthread([this] { Listen(); });
  }
  ~Worker() { context_.TryCancel(); }

  void Report() {
    v1::ConnectRequest status;
    v1::ConnectRequest batch;
    v1::Report& report = *batch.mutable_batch()->add_reports();
    v1::StepReport& step = *report.mutable_event()->mutable_step();
    for (int index = 0; index < kGpus; ++index) {
      v1::GpuStatus& gpu = *status.mutable_status()->add_gpus();
      gpu.set_index(index);
      gpu.set_utilization(0.97);
      gpu.set_power_watts(651.3);
      gpu.set_temperature_celsius(63);
      step.add_ranks()->set_compute_seconds(0.93);
    }
    stream_->Write(status);
    {
      const std::lock_guard lock(mutex_);
      if (first_rank_.job_id().empty()) return;
      *batch.mutable_batch()->mutable_id() = first_rank_;
    }
    report.set_sequence(++steps_);
    step.set_step(steps_);
    step.set_seconds(1);
    step.set_tokens(65'536);
    stream_->Write(batch);
  }

 private:
  void Listen() {
    for (v1::ConnectResponse command; stream_->Read(&command);) {
      if (!command.has_start() || command.start().rank() != 0) continue;
      const std::lock_guard lock(mutex_);
      first_rank_.set_job_id(command.start().job_id());
      first_rank_.set_attempt(command.start().attempt());
    }
  }

  grpc::ClientContext context_;
  std::unique_ptr<v1::WorkerService::Stub> stub_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::ConnectRequest, v1::ConnectResponse>> stream_;
  std::mutex mutex_;
  v1::RankId first_rank_;
  int64_t steps_ = 0;
  std::jthread reader_;
};

double MillisecondsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

double TimeSubmit(v1::JobService::Stub& stub, int number) {
  v1::SubmitJobRequest request;
  v1::JobSpec& spec = *request.mutable_spec();
  spec.set_output_dir(absl::StrCat("/runs/", number));
  spec.mutable_model()->set_path("/model");
  spec.mutable_data()->add_train("/data");
  spec.mutable_resources()->set_ranks(kGpus);
  grpc::ClientContext context;
  v1::SubmitJobResponse response;
  const Clock::time_point start = Clock::now();
  if (!stub.SubmitJob(&context, request, &response).ok()) std::abort();
  return MillisecondsSince(start);
}

std::string Scrape(const std::string& address) {
  std::string text;
  const curl_write_callback append = [](char* bytes, size_t /*size*/, size_t count, void* sink) {
    static_cast<std::string*>(sink)->append(bytes, count);
    return count;
  };
  const std::unique_ptr<CURL, void (*)(CURL*)> curl(curl_easy_init(), curl_easy_cleanup);
  curl_easy_setopt(curl.get(), CURLOPT_URL, ("http://" + address + "/metrics").c_str());
  curl_easy_setopt(curl.get(), CURLOPT_PROXY, "");
  // As Prometheus asks.
  curl_easy_setopt(curl.get(), CURLOPT_ACCEPT_ENCODING, "gzip");
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, append);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &text);
  if (curl_easy_perform(curl.get()) != CURLE_OK) std::abort();
  return text;
}

double NumberAfter(const std::string& text, const std::string& marker) {
  return std::stod(text.substr(text.find(marker) + marker.size(), 32));
}

int Measure() {
  setenv("SPDLOG_LEVEL", "warn", /*replace=*/0);
  testing::Cluster cluster;
  cluster.StartServer();
  const auto stub = v1::JobService::NewStub(Dial(cluster.client.server));
  int jobs = 0;
  while (jobs < kWorkers + kQueued) TimeSubmit(*stub, jobs++);

  std::deque<Worker> workers;
  std::array<std::atomic<Worker*>, kWorkers> connected{};
  const std::jthread reporter([&](const std::stop_token& stop) {
    Clock::time_point next = Clock::now();
    for (int turn = 0; !stop.stop_requested(); ++turn) {
      if (Worker* const worker = connected[turn % kWorkers]) worker->Report();
      std::this_thread::sleep_until(next += 1000ms / kWorkers);
    }
  });
  for (int number = 0; number < kWorkers; ++number) {
    connected[number] = &workers.emplace_back(cluster.client.server, number);
    std::this_thread::sleep_for(10ms);
  }
  std::this_thread::sleep_for(3s);

  std::vector<double> scrapes;
  std::string text;
  std::jthread scraper([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(5s)) {
      const Clock::time_point start = Clock::now();
      text = Scrape(cluster.metrics_address());
      scrapes.push_back(MillisecondsSince(start));
    }
  });
  std::vector<double> submits;
  for (; submits.size() < kTimedSubmits; std::this_thread::sleep_for(20ms)) {
    submits.push_back(TimeSubmit(*stub, jobs++));
  }
  scraper.request_stop();
  scraper.join();

  std::ranges::sort(submits);
  const double slow_submit = submits[kTimedSubmits * 99 / 100];
  const double slowest_scrape = std::ranges::max(scrapes);
  const std::string facts =
      ReadFile(absl::StrCat("/proc/", cluster.server().pid(), "/status")).value();
  const double megabytes = NumberAfter(facts, "VmHWM:") * 1024 / 1e6;
  const double running = NumberAfter(text, R"(octet_server_jobs{state="RUNNING"})");
  std::printf("jobs:   %.0f running, %.0f queued\n", running,
              NumberAfter(text, R"(octet_server_jobs{state="QUEUED"})"));
  std::printf("submit: median %.1f ms, 99th percentile %.1f ms (target 50), slowest %.1f ms\n",
              submits[kTimedSubmits / 2], slow_submit, submits.back());
  std::printf("scrape: slowest of %zu %.0f ms (target 1000), %.1f MB\n", scrapes.size(),
              slowest_scrape, text.size() / 1e6);
  std::printf("memory: at most %.0f MB (target 500)\n", megabytes);
  return running == kWorkers && slow_submit < 50 && slowest_scrape < 1000 && megabytes < 500 ? 0
                                                                                             : 1;
}

}  // namespace
}  // namespace octet

int main() { return octet::Measure(); }
