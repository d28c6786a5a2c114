#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/ops/attention.h"

// How attention's backward is dealt out to blocks. A job is a tile of keys with some of the query
// heads that share them. Tiles ignore where samples start, so short samples waste few rows.

namespace octet::cuda::hopper {

struct AttentionJobs {
  static constexpr int kKeys = 128;
  static constexpr int kMostTiles = 512;

  struct Tile {
    uint16_t index;
    // The tiles of queries, from its own first row on, of which some attend to it.
    uint16_t queries;
  };

  // `tile_queries` is the height of a tile of queries, and so many blocks run at once.
  AttentionJobs(const ops::Attention& op, int tile_queries, int blocks)
      : count(static_cast<int>(DivideUp(op.packing.tokens, kKeys))) {
    const ops::Packing& packing = op.packing;
    const AttentionShape& shape = op.settings.shape;
    int longest = 0;
    int total = 0;
    for (int index = 0; index < count; ++index) {
      const int last = std::min<int64_t>((index + 1) * kKeys, packing.tokens) - 1;
      int end = *std::upper_bound(packing.host_starts, packing.host_starts + packing.samples, last);
      if (op.settings.window != 0) end = std::min<int64_t>(end, int64_t{last} + op.settings.window);
      const int queries = DivideUp(end - index * kKeys, tile_queries);
      tiles[index] = {static_cast<uint16_t>(index), static_cast<uint16_t>(queries)};
      longest = std::max(longest, queries);
      total += queries;
    }
    // No job should take longer than a block's share of all of them.
    const int group = shape.heads / shape.kv_heads;
    while (splits < group &&
           (group % splits != 0 || longest * blocks > total * shape.kv_heads * splits))
      ++splits;
    // The longest come first, within runs of neighbours that read the same queries from L2.
    const int run = std::max(1, 2 * blocks / (shape.kv_heads * splits));
    for (int end = count; end > 0; end -= run) {
      std::stable_sort(tiles + std::max(0, end - run), tiles + end,
                       [](const Tile& a, const Tile& b) { return a.queries > b.queries; });
    }
  }

  int count;
  // So many jobs share each head of a tile's keys.
  int splits = 1;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): a kernel reads it.
  Tile tiles[kMostTiles] = {};
};

}  // namespace octet::cuda::hopper
