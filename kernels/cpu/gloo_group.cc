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

absl::Status GlooGroup::Exchange(std::span<const PeerMessage> sent,
                                 std::span<const PeerMessage> received) {
  // A buffer for each peer, where Gloo's own collectives have one for all, shows whose fault it is.
  using Pending = std::pair<int, std::unique_ptr<gloo::transport::UnboundBuffer>>;
  std::vector<Pending> sends;
  std::vector<Pending> receipts;
  std::vector<void*> from_self;
  int peer = 0;
  try {
    for (const auto& [member, data, bytes] : received) {
      peer = member;
      if (member == index()) {
        from_self.push_back(data);
        continue;
      }
      receipts.emplace_back(member, context_->createUnboundBuffer(data, bytes));
      receipts.back().second->recv(member, received_[member]++);
    }
    auto place = from_self.begin();
    for (const auto& [member, data, bytes] : sent) {
      peer = member;
      if (member == index()) {
        if (void* const target = *place++; target != data) std::memcpy(target, data, bytes);
        continue;
      }
      sends.emplace_back(member, context_->createUnboundBuffer(data, bytes));
      sends.back().second->send(member, sent_[member]++);
    }
    for (const auto& [member, buffer] : receipts) {
      peer = member;
      buffer->waitRecv();
    }
    for (const auto& [member, buffer] : sends) {
      peer = member;
      buffer->waitSend();
    }
  } catch (const std::exception& error) {
    return absl::UnavailableError(
        absl::StrCat("a transfer with rank ", group_.ranks[peer], " failed: ", Reason(error)));
  }
  return absl::OkStatus();
}

void GlooGroup::Close() { context_.reset(); }

}  // namespace octet::cpu
