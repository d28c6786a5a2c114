// Takes the place of worker/job/open_backend.cc in programs that only the tests build. Checks set
// $OCTET_TEST_FAULT to show that they notice:
//   drop_reduction  a rank keeps one term of each gradient sum and drops the others
//   forget_moments  the first update after a start or a resume finds its moments zero

#include <cstdlib>
#include <set>
#include <string_view>

#include "common/files.h"
#include "common/status.h"
#include "kernels/cpu/backend.h"
#include "kernels/device/cuda_plugin.h"
#include "kernels/device/forwarding_backend.h"
#include "kernels/ops/fill.h"
#include "kernels/ops/optimizer.h"
#include "worker/job/job.h"

namespace octet {
namespace {

bool HasFault(std::string_view name) {
  const char* fault = std::getenv("OCTET_TEST_FAULT");
  return fault != nullptr && fault == name;
}

class DroppingCommunicator final : public Communicator {
 public:
  explicit DroppingCommunicator(std::unique_ptr<Communicator> inner) : inner_(std::move(inner)) {}

  void FollowBackend() override { inner_->FollowBackend(); }
  Ticket Mark() override { return inner_->Mark(); }
  void Await(Ticket ticket) override { inner_->Await(ticket); }
  absl::Status Synchronize() override { return inner_->Synchronize(); }
  void AllGather(int group, const void* send, void* receive, int64_t bytes) override {
    inner_->AllGather(group, send, receive, bytes);
  }
  void AllToAll(int group, const void* send, int64_t stride, void* receive,
                int64_t bytes) override {
    inner_->AllToAll(group, send, stride, receive, bytes);
  }
  void SendAndReceive(int group, std::span<const PeerMessage> sent,
                      std::span<const PeerMessage> received) override {
    inner_->SendAndReceive(group, sent, received);
  }
  void Pack(const PackArgs& args) override { inner_->Pack(args); }
  void Unpack(const UnpackArgs& args) override {
    inner_->Unpack({args.wire, /*terms=*/1, args.out, args.accumulate});
  }
  std::vector<float> TakeSeconds() override { return inner_->TakeSeconds(); }

 private:
  std::unique_ptr<Communicator> inner_;
};

class FaultyBackend final : public ForwardingBackend {
 public:
  explicit FaultyBackend(std::unique_ptr<Backend> inner)
      : ForwardingBackend(*inner), inner_(std::move(inner)) {}

  absl::StatusOr<std::unique_ptr<Communicator>> Connect(const Membership& membership) override {
    absl::StatusOr<std::unique_ptr<Communicator>> sound = inner_->Connect(membership);
    if (!sound.ok() || !HasFault("drop_reduction")) return sound;
    return std::make_unique<DroppingCommunicator>(*std::move(sound));
  }

  void Launch(const OpCall& call) override {
    const auto* update = call.As<ops::AdamW>();
    if (update != nullptr && HasFault("forget_moments") &&
        updated_.insert(update->first_moment.data).second) {
      inner_->Run(ops::Zero{update->first_moment});
      inner_->Run(ops::Zero{update->second_moment});
    }
    inner_->Launch(call);
  }

 private:
  std::unique_ptr<Backend> inner_;
  std::set<void*> updated_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> OpenBackend(const v1::RankStart& start) {
  OCTET_ASSIGN_OR_RETURN(std::unique_ptr<Backend> sound,
                         start.has_gpu() ? OpenCudaBackend({start.gpu(), CacheFolder()})
                                         : MakeCpuBackend(start.threads()));
  return std::make_unique<FaultyBackend>(std::move(sound));
}

}  // namespace octet
