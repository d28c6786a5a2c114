#include "worker/sharding/resharder.h"

#include <algorithm>

#include "worker/sharding/test_fault.h"

namespace octet {
namespace {

// Enough to make the start of a collective a small part of its time.
constexpr int64_t kMostRoomBytes = 64 << 20;
// What a message may be rounded up by.
constexpr int64_t kMessageSlack = 16;

}  // namespace

Resharder::Resharder(Gang& gang, const Grid& grid, Arena& arena, int64_t largest_bytes)
    : gang_(gang),
      grid_(grid),
      drops_terms_(HasTestFault("drop_reduction")),
      room_bytes_(grid.ranks() == 1
                      ? 0
                      : std::min(largest_bytes, kMostRoomBytes) + kMessageSlack * grid.ranks()),
      outgoing_(arena.TakeBytes(room_bytes_)),
      incoming_(arena.TakeBytes(room_bytes_)) {}

int64_t Resharder::Padded(const Grid& grid, int64_t size) {
  return grid.ranks() == 1 ? size : RoundUp(size, kBlockValues * grid.ranks());
}

int Resharder::IndexIn(Depth from, Depth to) const {
  return grid_.ShardOf(gang_.rank(), to) % (grid_.Shards(to) / grid_.Shards(from));
}

Tensor Resharder::Own(const Tensor& tensor, Depth from, Depth to) const {
  const int64_t count = tensor.size() * grid_.Shards(from) / grid_.Shards(to);
  return tensor.Values(IndexIn(from, to) * count, count);
}

int64_t Resharder::MostValues(int messages, DType format) const {
  const int64_t block_bytes = kBlockValues * SizeOf(format) + (IsFp8(format) ? sizeof(float) : 0);
  return (room_bytes_ / messages - kMessageSlack) / block_bytes * kBlockValues;
}

void Resharder::GatherBytes(const void* shard, Depth from, void* out, Depth to, int64_t out_bytes) {
  const auto bytes_at = [&](Depth depth) {
    return out_bytes * grid_.Shards(to) / grid_.Shards(depth);
  };
  for (int group = from - 1; group >= to; --group) {
    if (grid_.GroupSize(group) == 1) continue;
    char* gathered = static_cast<char*>(out) + IndexIn(to, group) * bytes_at(group);
    gang_.AllGather(group, shard, gathered, bytes_at(group + 1));
    shard = gathered;
  }
}

void Resharder::Gather(const Tensor& shard, Depth from, const Tensor& out, Depth to, DType format) {
  const int shards = grid_.Shards(from) / grid_.Shards(to);
  if (shards == 1) return;
  if (format == out.dtype) return GatherBytes(shard.data, from, out.data, to, out.bytes());

  const int64_t most = MostValues(shards, format);
  for (int64_t begin = 0; begin < shard.size(); begin += most) {
    const int64_t count = std::min(most, shard.size() - begin);
    const Wire all = {incoming_, format, count};
    const Wire own = {all.message(IndexIn(to, from)), format, count};
    gang_.Pack({{shard.Values(begin, count)}, own});
    GatherBytes(own.data, from, all.data, to, shards * all.message_bytes());
    gang_.Unpack({.wire = all, .out = {out.Values(begin, count), shards, shard.size()}});
  }
}

void Resharder::Reduce(Tensor terms, Depth from, const GradientSink& out, Depth to, DType format) {
  for (int group = from; group < to; ++group) {
    if (grid_.GroupSize(group) == 1) continue;
    const bool last = grid_.Shards(group + 1) == grid_.Shards(to);
    const GradientSink sums = last ? out : GradientSink{Own(terms, group, group + 1)};
    ReduceInGroup(group, terms, sums, format);
    terms = sums.tensor;
  }
}

// A library's reduce-scatter would round to the format after each addition, and knows no scales.
void Resharder::ReduceInGroup(int group, const Tensor& terms, const GradientSink& out,
                              DType format) {
  const int members = grid_.GroupSize(group);
  const int64_t size = out.tensor.size();
  const int64_t most = MostValues(members, format);
  for (int64_t begin = 0; begin < size; begin += most) {
    const int64_t count = std::min(most, size - begin);
    const Runs parts = {terms.Values(begin, count), members, size};
    UnpackArgs sum = {
        {incoming_, format, count}, members, {out.tensor.Values(begin, count)}, out.accumulate};
    const int64_t bytes = sum.wire.message_bytes();
    if (format == terms.dtype) {
      gang_.AllToAll(group, parts.first.data, size * SizeOf(format), incoming_, bytes);
    } else {
      gang_.Pack({parts, {outgoing_, format, count}});
      gang_.AllToAll(group, outgoing_, bytes, incoming_, bytes);
    }
    if (drops_terms_) {
      sum.wire.data = sum.wire.message(grid_.IndexInGroup(group, gang_.rank()));
      sum.terms = 1;
    }
    gang_.Unpack(sum);
  }
}

}  // namespace octet
