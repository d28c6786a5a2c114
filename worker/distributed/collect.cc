#include "worker/distributed/collect.h"

#include "kernels/device/transfer.h"

namespace octet {

absl::StatusOr<std::vector<float>> CollectOnFirstRank(Backend& backend, ProcessGroup& world,
                                                      const UniqueShard& own,
                                                      std::span<const Slice> slices, int64_t size) {
  constexpr int64_t kRoundValues = 1 << 20;
  struct Place {
    Range values;
    int64_t slice;
  };
  const Shard& shard = own.shard;
  OCTET_ASSIGN_OR_RETURN(const std::vector<Place> places,
                         world.ExchangeOne(Place{{shard.offset, shard.values.size()}, own.slice}));
  int64_t length = 0;
  for (const Place& place : places) length = std::max(length, place.values.count);

  std::vector<float> whole(world.rank() == 0 ? size : 0);
  const int64_t most = DivideUp(kRoundValues, std::ssize(places));
  for (int64_t begin = 0; begin < length; begin += most) {
    std::vector<float> piece(std::min(most, length - begin));
    const int64_t count = std::ssize(piece);
    const Tensor values = shard.Within(shard.offset + begin, shard.offset + begin + count).values;
    if (values.size() > 0)
      OCTET_RETURN_IF_ERROR(DownloadFloats(backend, values, std::span(piece).first(values.size())));
    OCTET_ASSIGN_OR_RETURN(const std::vector<float> pieces, world.Exchange<float>(piece));
    for (size_t rank = 0; world.rank() == 0 && rank < places.size(); ++rank) {
      const Range& held = places[rank].values;
      const int64_t first = held.first + begin;
      slices[places[rank].slice].ForEachRun(
          first, std::min(first + count, held.end()), [&](int64_t at, int64_t target, int64_t run) {
            std::copy_n(&pieces[rank * count + at - first], run, &whole[target]);
          });
    }
  }
  return whole;
}

}  // namespace octet
