#include "worker/distributed/process_group.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "worker/distributed/test_delay.h"

namespace octet {
namespace {

constexpr const char* kCollectivePayload = "octet/collective";

// Communicators keep Unavailable for what went wrong between ranks.
absl::Status Tagged(absl::Status status) {
  if (absl::IsUnavailable(status)) status.SetPayload(kCollectivePayload, {});
  return status;
}

}  // namespace

bool IsCollectiveFailure(const absl::Status& status) {
  return status.GetPayload(kCollectivePayload).has_value();
}

absl::StatusOr<std::unique_ptr<ProcessGroup>> ProcessGroup::Join(Backend& backend,
                                                                 const DeviceMesh& mesh, int rank,
                                                                 Membership membership) {
  auto world = std::make_unique<ProcessGroup>(backend);
  world->mesh_ = mesh;
  world->rank_ = rank;
  membership.give_up = [give_up = membership.give_up](const absl::Status& status) {
    give_up(Tagged(status));
  };
  world->membership_ = std::move(membership);
  std::vector<int> ranks(mesh.ranks());
  std::iota(ranks.begin(), ranks.end(), 0);
  OCTET_RETURN_IF_ERROR(world->Connect("", ranks));
  return world;
}

absl::StatusOr<std::unique_ptr<ProcessGroup>> ProcessGroup::Subgroup(Dimension dimension,
                                                                     const std::vector<int>& ranks,
                                                                     const DeviceMesh& mesh) {
  auto group = std::make_unique<ProcessGroup>(backend_);
  group->mesh_ = mesh;
  group->rank_ = static_cast<int>(std::ranges::find(ranks, rank_) - ranks.begin());
  group->dimension_ = dimension;
  group->timeline_ = timeline_;
  group->membership_ = membership_;
  group->exchange_bytes_ = kSubgroupExchangeBytes;
  // A mesh's groups differ in their first or last rank, or in their size.
  OCTET_RETURN_IF_ERROR(group->Connect(absl::StrCat(ranks.front(), "-", ranks.back(), "-",
                                                    ranks.size(), "-", ++subgroups_[ranks], "/"),
                                       ranks));
  return group;
}

absl::Status ProcessGroup::Connect(const std::string& name, std::span<const int> ranks) {
  if (alone()) return absl::OkStatus();
  Membership membership = membership_;
  for (const int group : {0, 1}) {
    Membership::Group& members = membership.groups.emplace_back();
    members.name = absl::StrCat(name, group, "-", mesh_.Member(group, rank_, 0));
    members.index = mesh_.IndexInGroup(group, rank_);
    for (int index = 0; index < mesh_.GroupSize(group); ++index)
      members.ranks.push_back(ranks[mesh_.Member(group, rank_, index)]);
  }
  OCTET_ASSIGN_OR_RETURN(exchange_buffer_, backend_.Allocate(exchange_bytes_));
  absl::StatusOr<std::unique_ptr<Communicator>> communicator = backend_.Connect(membership);
  if (!communicator.ok()) return Tagged(communicator.status());
  communicator_ = *std::move(communicator);
  overlaps_ = !HasTestDelay("no_overlap");
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> ProcessGroup::ExchangeBytes(std::string_view own) {
  if (alone()) return std::vector{std::string(own)};
  uint32_t flags = own_flags_ == nullptr ? 0 : own_flags_->load();
  const std::string message =
      std::string(own).append(reinterpret_cast<char*>(&flags), sizeof flags);
  std::vector<std::string> all(mesh_.ranks());
  const size_t piece = exchange_bytes_ / mesh_.ranks() / 16 * 16;
  for (size_t begin = 0; begin < message.size(); begin += piece) {
    OCTET_RETURN_IF_ERROR(ExchangePiece(std::string_view(message).substr(begin, piece), all));
  }
  flags_ = 0;
  for (std::string& each : all) {
    std::memcpy(&flags, each.data() + own.size(), sizeof flags);
    flags_ |= flags;
    each.resize(own.size());
  }
  return all;
}

absl::Status ProcessGroup::ExchangePiece(std::string_view own, std::vector<std::string>& all) {
  const int64_t stride = RoundUp(std::ssize(own), 16);
  const int64_t bytes = stride * mesh_.ranks();
  const auto shard = [&](Depth depth) {
    return static_cast<char*>(exchange_buffer_.get()) +
           bytes / mesh_.Shards(depth) * mesh_.ShardOf(rank_, depth);
  };
  backend_.Upload(own.data(), std::ssize(own), shard(kOverAll));
  FollowBackend();
  for (const int group : {1, 0}) {
    if (mesh_.GroupSize(group) == 1) continue;
    communicator_->AllGather(group, shard(group + 1), shard(group),
                             bytes / mesh_.Shards(group + 1));
  }
  Await(Mark());
  OCTET_RETURN_IF_ERROR(Synchronize());
  std::string host(bytes, 0);
  OCTET_RETURN_IF_ERROR(backend_.Download(shard(kWhole), bytes, host.data()));
  for (int rank = 0; rank < mesh_.ranks(); ++rank) {
    all[rank].append(host, stride * mesh_.ShardOf(rank, kOverAll), own.size());
  }
  return absl::OkStatus();
}

absl::Status ProcessGroup::Synchronize() {
  if (alone()) return absl::OkStatus();
  OCTET_RETURN_IF_ERROR(Tagged(communicator_->Synchronize()));
  // An exchange's collectives come last, and have no entry.
  for (const float seconds : communicator_->TakeSeconds()) {
    if (timed_ < transfers_.size()) transfers_[timed_++].seconds = seconds;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Transfer>> ProcessGroup::TakeTransfers() {
  OCTET_RETURN_IF_ERROR(Synchronize());
  timed_ = 0;
  return std::exchange(transfers_, {});
}

ProcessGroup::Ticket ProcessGroup::Mark() {
  const Ticket ticket = communicator_->Mark();
  if (!overlaps_) Await(ticket);
  return ticket;
}

void ProcessGroup::Await(Ticket ticket) {
  if (ticket <= awaited_) return;
  awaited_ = ticket;
  timeline_->During(WaitOf(dimension_), [&] { communicator_->Await(ticket); });
}

void ProcessGroup::Note(Collective collective, int group, int64_t bytes_sent, int peer) {
  transfers_.push_back({.collective = collective,
                        .group = group,
                        .bytes_sent = bytes_sent,
                        .dimension = dimension_,
                        .group_size = mesh_.GroupSize(group),
                        .peer = peer});
}

void ProcessGroup::AllGather(int group, const void* send, void* receive, int64_t bytes) {
  Note(Collective::kAllGather, group, bytes * (mesh_.GroupSize(group) - 1));
  communicator_->AllGather(group, send, receive, bytes);
}

void ProcessGroup::AllToAll(int group, const void* send, int64_t stride, void* receive,
                            int64_t bytes) {
  Note(Collective::kReduceScatter, group, bytes * (mesh_.GroupSize(group) - 1));
  communicator_->AllToAll(group, send, stride, receive, bytes);
}

void ProcessGroup::Barrier() {
  constexpr int64_t kBytes = 16;
  char* const all = static_cast<char*>(exchange_buffer_.get());
  FollowBackend();
  Note(Collective::kAllGather, only_group(), /*bytes_sent=*/0);
  communicator_->AllGather(only_group(), all + rank_ * kBytes, all, kBytes);
  Await(Mark());
}

void ProcessGroup::SendAndReceive(Collective collective, std::span<const PeerMessage> sent,
                                  std::span<const PeerMessage> received) {
  int64_t bytes = 0;
  for (const PeerMessage& message : sent) bytes += message.member == rank_ ? 0 : message.bytes;
  const bool is_pair = collective == Collective::kSendReceive;
  Note(collective, only_group(), bytes,
       is_pair ? (sent.empty() ? received : sent).front().member : -1);
  communicator_->SendAndReceive(only_group(), sent, received);
}

absl::StatusOr<std::vector<std::string>> ExchangeTexts(ProcessGroup& world, std::string own) {
  OCTET_ASSIGN_OR_RETURN(const std::vector<size_t> sizes, world.ExchangeOne(own.size()));
  own.resize(std::ranges::max(sizes));
  OCTET_ASSIGN_OR_RETURN(std::vector<std::string> all, world.ExchangeBytes(own));
  for (size_t rank = 0; rank < all.size(); ++rank) all[rank].resize(sizes[rank]);
  return all;
}

}  // namespace octet
