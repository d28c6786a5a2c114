#include "worker/sharding/collect.h"

#include "kernels/transfer.h"
#include "worker/sharding/resharder.h"

namespace octet {

absl::StatusOr<std::vector<float>> CollectOnFirstRank(Backend& backend, Gang& gang,
                                                      const Shard& own, int64_t size) {
  constexpr int64_t kRoundValues = 1 << 20;
  const Grid& grid = gang.grid();
  const int64_t length = Resharder::Padded(grid, size) / grid.ranks();
  std::vector<float> whole(gang.rank() == 0 ? length * grid.ranks() : 0);
  const int64_t most = DivideUp(kRoundValues, grid.ranks());
  for (int64_t begin = 0; begin < length; begin += most) {
    std::vector<float> piece(std::min(most, length - begin));
    const int64_t count = std::ssize(piece);
    const Tensor values = own.Within(own.offset + begin, own.offset + begin + count).values;
    OCTET_RETURN_IF_ERROR(DownloadFloats(backend, values, std::span(piece).first(values.size())));
    OCTET_ASSIGN_OR_RETURN(const std::vector<float> pieces, gang.Exchange<float>(piece));
    for (int rank = 0; gang.rank() == 0 && rank < grid.ranks(); ++rank) {
      std::copy_n(&pieces[rank * count], count,
                  &whole[grid.ShardOf(rank, kOverAll) * length + begin]);
    }
  }
  whole.resize(gang.rank() == 0 ? size : 0);
  return whole;
}

}  // namespace octet
