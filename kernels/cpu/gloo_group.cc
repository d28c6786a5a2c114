#include "kernels/cpu/gloo_group.h"

#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/unbound_buffer.h>
#include <sched.h>

#include <csignal>
#include <cstring>
#include <future>
#include <stdexcept>

#include "absl/strings/str_cat.h"

namespace octet::cpu {
namespace {

class GroupStore final : public gloo::rendezvous::Store {
 public:
  GroupStore(const Membership& membership, const std::string& group)
      : membership_(membership), prefix_("gloo/" + group + "/") {}

  void set(const std::string& key, const std::vector<char>& data) override {
    membership_.store->Set(prefix_ + key, {data.begin(), data.end()});
  }
  std::vector<char> get(const std::string& key) override {
    const std::optional<std::string> value =
        membership_.store->Get(prefix_ + key, membership_.timeout);
    if (!value) throw std::runtime_error("one of them did not join in time");
    return {value->begin(), value->end()};
  }
  // Each wait is followed by a get, which waits itself.
  void wait(const std::vector<std::string>&) override {}
  using gloo::rendezvous::Store::wait;

 private:
  const Membership& membership_;
  std::string prefix_;
};

// Gloo's thread spins on a lock that a sender holds. Where ranks fill the cores it must therefore
// not displace that sender as it wakes, and it inherits that from the thread that starts it.
std::shared_ptr<gloo::transport::Device> OpenDevice(const gloo::transport::tcp::attr& place) {
  const auto open = [&] {
    const sched_param priority{};
    sched_setscheduler(0, SCHED_BATCH, &priority);
    return gloo::transport::tcp::CreateDevice(place);
  };
  return std::async(std::launch::async, open).get();
}

// Gloo's message without the place in its source.
std::string Reason(const std::exception& error) {
  const std::string message = error.what();
  const size_t end = message.starts_with('[') ? message.find("] ") : std::string::npos;
  return end == std::string::npos ? message : message.substr(end + 2);
}

}  // namespace

absl::StatusOr<std::vector<GlooGroup>> GlooGroup::ConnectAll(const Membership& membership) {
  std::vector<GlooGroup> groups;
  std::shared_ptr<gloo::transport::Device> device;
  gloo::transport::tcp::attr place;
  place.iface = membership.interface;
  place.hostname = membership.address;
  try {
    for (const Membership::Group& group : membership.groups) {
      groups.emplace_back().group_ = group;
      if (group.ranks.size() == 1) continue;
      // Gloo writes to sockets whose peer may be gone.
      std::signal(SIGPIPE, SIG_IGN);
      if (!device) device = OpenDevice(place);
      auto context = std::make_shared<gloo::rendezvous::Context>(group.index, group.ranks.size());
      context->setTimeout(membership.timeout);
      GroupStore store(membership, group.name);
      context->connectFullMesh(store, device);
      groups.back().context_ = std::move(context);
    }
  } catch (const std::exception& error) {
    return absl::UnavailableError(absl::StrCat("cannot connect to the other ranks from ",
                                               place.iface.empty() ? place.hostname : place.iface,
                                               ": ", Reason(error)));
  }
  return groups;
}

absl::Status GlooGroup::Exchange(const void* send, int64_t stride, void* receive, int64_t bytes) {
  const int size = static_cast<int>(group_.ranks.size());
  const auto outgoing = [&](int member) {
    return const_cast<char*>(static_cast<const char*>(send)) + member * stride;
  };
  const auto incoming = [&](int member) { return static_cast<char*>(receive) + member * bytes; };
  const uint64_t slot = ++exchanges_;
  // A buffer for each peer, where Gloo's own collectives have one for all, shows whose fault it is.
  std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>> sends(size);
  std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>> receipts(size);
  int peer = 0;
  const auto for_each_peer = [&](const auto& visit) {
    for (int distance = 1; distance < size; ++distance) {
      peer = (group_.index + distance) % size;
      visit();
    }
  };
  try {
    for_each_peer([&] {
      receipts[peer] = context_->createUnboundBuffer(incoming(peer), bytes);
      receipts[peer]->recv(peer, slot);
    });
    for_each_peer([&] {
      sends[peer] = context_->createUnboundBuffer(outgoing(peer), bytes);
      sends[peer]->send(peer, slot);
    });
    if (outgoing(group_.index) != incoming(group_.index)) {
      std::memcpy(incoming(group_.index), outgoing(group_.index), bytes);
    }
    for_each_peer([&] {
      receipts[peer]->waitRecv();
      sends[peer]->waitSend();
    });
  } catch (const std::exception& error) {
    return absl::UnavailableError(
        absl::StrCat("a transfer with rank ", group_.ranks[peer], " failed: ", Reason(error)));
  }
  return absl::OkStatus();
}

void GlooGroup::Close() { context_.reset(); }

}  // namespace octet::cpu
