#include "kernels/cuda/hopper/attention_jobs.h"
#include "kernels/cuda/hopper/attention_sums.cuh"

// Attention's backward over packed samples, after FlashAttention-3 (Shah et al., 2024). A block
// keeps a tile of keys and values, and one thread streams past it the queries of all heads that
// attend to it. Each of two warpgroups sums the gradients of 64 keys in its registers, so the
// scores are transposed here: a row is a key. The queries' gradient is added up in global memory.

namespace octet::cuda::hopper {
namespace {

constexpr int kKeys = AttentionJobs::kKeys;
constexpr int kWarps = kKeys / kWarpRows;
constexpr int kKeyStripBytes = kKeys * kRowBytes;
constexpr int kPieceBytes = GradientSums::kPieceFloats * sizeof(float);

struct Arguments {
  CUtensorMap query, key, value, d_out, d_key, d_value;
  BackwardWorkspace work;
  AttentionShape shape;
  float scale;
  int blocks_at_once;
  AttentionJobs jobs;
};

// What is in shared memory.
template <int kHeadDim>
struct Tiles {
  // So many that their gradient is a square of 64 for each warpgroup.
  static constexpr int kQueries = 2 * kGroupRows * kRowHalves / kHeadDim;
  static constexpr int kStages = kHeadDim == 128 ? 3 : 2;
  static constexpr int kHeadStrips = kHeadDim / kRowHalves;
  static constexpr int kKeyBytes = kHeadStrips * kKeyStripBytes;
  static constexpr int kQueryStripBytes = kQueries * kRowBytes;
  static constexpr int kQueryBytes = kHeadStrips * kQueryStripBytes;
  static constexpr int kScoreBytes = kQueries / kRowHalves * kKeyStripBytes;
  static constexpr int kStatisticsBytes = 2 * kQueries * sizeof(float);

  __host__ __device__ constexpr uint32_t value() const { return key + kKeyBytes; }
  __host__ __device__ constexpr uint32_t query(int stage) const {
    return value() + kKeyBytes + stage * 2 * kQueryBytes;
  }
  __device__ uint32_t d_out(int stage) const { return query(stage) + kQueryBytes; }
  // Two take turns, which leaves one barrier for each tile of queries.
  __host__ __device__ constexpr uint32_t d_scores(int turn) const {
    return query(kStages) + turn * kScoreBytes;
  }
  __host__ __device__ constexpr uint32_t piece(int warp) const {
    return d_scores(2) + warp * kPieceBytes;
  }
  __host__ __device__ constexpr uint32_t statistics(int stage) const {
    return piece(kWarps) + stage * kStatisticsBytes;
  }
  __device__ Barrier full(int stage) const { return {statistics(kStages) + stage * 16}; }
  __device__ Barrier empty(int stage) const { return {full(stage).address + 8}; }
  __device__ Barrier keys_arrived() const { return full(kStages); }
  constexpr uint32_t end() const { return statistics(kStages) + kStages * 16 + 8; }

  uint32_t key;
};

// The job of this block.
template <int kHeadDim>
struct Job {
  using T = Tiles<kHeadDim>;

  __device__ explicit Job(const Arguments& args) {
    const int parts = args.shape.kv_heads * args.jobs.splits;
    const AttentionJobs::Tile tile = args.jobs.tiles[blockIdx.x / parts];
    first_key = tile.index * kKeys;
    key_col = blockIdx.x % parts / args.jobs.splits * kHeadDim;
    heads = args.shape.heads / parts;
    first_head = blockIdx.x % parts * heads;
    queries = tile.queries;
    // Jobs that start together go down from their sample's end, and those that end together go up
    // to it. Either way they need the same queries at the same time.
    descends = blockIdx.x / args.blocks_at_once % 2 == 0;
  }

  // Calls visit(row, head, stage, parity) for each tile of queries.
  template <typename Visit>
  __device__ void ForEachTile(Visit visit) const {
    int row = first_key + (descends ? queries - 1 : 0) * T::kQueries;
    int head = 0, stage = 0, parity = 0;
#pragma unroll 1
    for (int left = queries * heads; left > 0; --left) {
      visit(row, first_head + head, stage, parity);
      if (++head == heads) {
        head = 0;
        row += descends ? -T::kQueries : T::kQueries;
      }
      if (++stage == T::kStages) {
        stage = 0;
        parity ^= 1;
      }
    }
  }

  int first_key, key_col, first_head, heads, queries;
  bool descends;
};

template <int kHeadDim>
__device__ void LoadTiles(const Arguments& args, const Job<kHeadDim>& job, Tiles<kHeadDim> tiles) {
  using T = Tiles<kHeadDim>;
  const auto load = [](uint32_t to, int strip_bytes, const CUtensorMap& map, int row, int col,
                       Barrier arrival) {
#pragma unroll
    for (int strip = 0; strip < T::kHeadStrips; ++strip)
      LoadTile(to + strip * strip_bytes, map, row, col + strip * kRowHalves, arrival);
  };
  const Barrier keys = tiles.keys_arrived();
  keys.Expect(2 * T::kKeyBytes);
  load(tiles.key, kKeyStripBytes, args.key, job.first_key, job.key_col, keys);
  load(tiles.value(), kKeyStripBytes, args.value, job.first_key, job.key_col, keys);
  job.ForEachTile([&](int row, int head, int stage, int parity) {
    const Barrier full = tiles.full(stage);
    tiles.empty(stage).Wait(parity ^ 1);
    full.Expect(2 * T::kQueryBytes + T::kStatisticsBytes);
    load(tiles.query(stage), T::kQueryStripBytes, args.query, row, head * kHeadDim, full);
    load(tiles.d_out(stage), T::kQueryStripBytes, args.d_out, row, head * kHeadDim, full);
    LoadBytes(tiles.statistics(stage),
              args.work.statistics + 2 * (row * args.shape.heads + head * T::kQueries),
              T::kStatisticsBytes, full);
  });
}

// One warp's part in a job.
template <int kHeadDim>
class KeyGradients {
 public:
  using T = Tiles<kHeadDim>;

  __device__ KeyGradients(const Arguments& args, const Job<kHeadDim>& job, T tiles, int warp)
      : args_(args),
        job_(job),
        tiles_(tiles),
        warp_(warp),
        key_(job.first_key + warp * kWarpRows + Lane() / 4),
        spans_{args.work.spans[key_], args.work.spans[key_ + 8]} {}

  __device__ void Run() {
    tiles_.keys_arrived().Wait(0);
    int turn = 0;
    job_.ForEachTile([&](int row, int head, int stage, int parity) {
      tiles_.full(stage).Wait(parity);
      AddTile(row, head, stage, tiles_.d_scores(turn ^= 1));
    });
    // The keys and values make room for their gradients.
    WarpgroupPair{0}.Sync();
    Write(d_key_, args_.work.sums[1], args_.d_key, tiles_.key);
    Write(d_value_, args_.work.sums[2], args_.d_value, tiles_.value());
    AwaitStores<0>();
  }

 private:
  using Scores = Sums<T::kQueries>;
  using Rounded = Packed<Bf16>[Scores::kVectors];

  __device__ void AddTile(int row, int head, int stage, uint32_t shared_scores) {
    Scores weights, d_scores;
    Fill(weights, tiles_.statistics(stage));
    Fill(d_scores, tiles_.statistics(stage) + T::kStatisticsBytes / 2);
    StartScores(weights, tiles_.key, tiles_.query(stage));
    StartScores(d_scores, tiles_.value(), tiles_.d_out(stage));
    weights.template Await<1>();
    Mask(row, weights);
#pragma unroll
    for (float& weight : weights.values) weight = FastExp2(weight * (args_.scale * kLog2E));

    d_scores.template Await<0>();
#pragma unroll
    for (int i = 0; i < Scores::kCount; ++i) d_scores.values[i] *= weights.values[i];
    Rounded rounded_weights, rounded_d_scores;
    Round(d_scores, rounded_d_scores);
    Round(weights, rounded_weights);
    StartAdding(d_value_, rounded_weights, tiles_.d_out(stage));
#pragma unroll
    for (int i = 0; i < Scores::kVectors; ++i) {
      StoreVector(shared_scores + i / kStripVectors * kKeyStripBytes + warp_ * kWarpStripBytes,
                  i % kStripVectors, rounded_d_scores[i]);
    }
    FenceForTma();
    WarpgroupPair{0}.Sync();

    // The warpgroups share the queries, or the columns of a wide head.
    const int lower = T::kHeadStrips == 1 ? warp_ / 4 : 0;
    const int right = warp_ / 4 - lower;
    Sums<kRowHalves> d_query;
    StartQueries(d_query, shared_scores + lower * kKeyStripBytes,
                 tiles_.key + right * kKeyStripBytes);
    StartAdding(d_key_, rounded_d_scores, tiles_.query(stage));
    d_query.Await<1>();
    AddPiece(d_query.values,
             args_.work.sums[0].PieceAt(row + lower * kGroupRows + warp_ % 4 * kWarpRows,
                                        head * kHeadDim + right * kRowHalves));
    d_key_.template Await<0>();
    d_value_.Pin();
    tiles_.empty(stage).Arrive();
  }

  __device__ void StartScores(Scores& scores, uint32_t by_key, uint32_t by_query) const {
    scores.Begin();
#pragma unroll
    for (int step = 0; step < kHeadDim / kStepHalves; ++step) {
      scores.template Multiply<DType::kBF16, false, false>(
          Descriptor(by_key + warp_ / 4 * kSquareBytes, false, step, kKeyStripBytes),
          Descriptor(by_query, false, step, T::kQueryStripBytes));
    }
    scores.Commit();
  }

  // Each factor is one strip with a row for each key.
  __device__ static void StartQueries(Sums<kRowHalves>& sums, uint32_t d_scores, uint32_t keys) {
    sums.Begin();
    sums.Multiply<DType::kBF16, true, true, /*kAdds=*/false>(Descriptor(d_scores, true, 0),
                                                             Descriptor(keys, true, 0));
#pragma unroll
    for (int step = 1; step < kKeys / kStepHalves; ++step)
      sums.Multiply<DType::kBF16, true, true>(Descriptor(d_scores, true, step),
                                              Descriptor(keys, true, step));
    sums.Commit();
  }

  __device__ static void StartAdding(Sums<kHeadDim>& sums, Rounded& scores, uint32_t by_query) {
#pragma unroll
    for (auto& [pairs] : scores)
      asm volatile("" : "+r"(pairs[0]), "+r"(pairs[1]), "+r"(pairs[2]), "+r"(pairs[3]));
    sums.Begin();
#pragma unroll
    for (int step = 0; step < Scores::kVectors; ++step)
      sums.Multiply(scores[step], Descriptor(by_query, true, step, T::kQueryStripBytes));
    sums.Commit();
  }

  __device__ static void Round(const Scores& scores, Rounded& rounded) {
#pragma unroll
    for (int i = 0; i < Scores::kVectors; ++i) rounded[i] = Packed<Bf16>::From(scores.Vector(i));
  }

  // Starts each score at its query's statistic. A load behind a wgmma would have to wait for it.
  __device__ static void Fill(Scores& scores, uint32_t statistics) {
#pragma unroll
    for (int i = 0; i < Scores::kCount; i += 4) {
      const float2 pair = InShared<float2>(statistics + (i + Lane() % 4) * sizeof(float2));
#pragma unroll
      for (int j = 0; j < 4; ++j) scores.values[i + j] = j % 2 == 0 ? pair.x : pair.y;
    }
    scores.Pin();
  }

  __device__ void Mask(int row, Scores& scores) const {
    const int ahead = row - key_;
    if (__all_sync(kAllLanes, ahead >= 8 && ahead + T::kQueries <= min(spans_[0], spans_[1] + 8)))
      return;
#pragma unroll
    for (int i = 0; i < Scores::kCount; ++i) {
      const int lower = i / 2 % 2;
      const unsigned distance = ahead + Lane() % 4 * 2 + i / 4 * 8 + i % 2 - 8 * lower;
      if (distance >= spans_[lower]) scores.values[i] = -INFINITY;
    }
  }

  __device__ void AddPiece(const float* values, float* piece) const {
    const uint32_t buffer = tiles_.piece(warp_);
    AwaitStores<0>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < GradientSums::kPieceFloats / kWarp; i += 4) {
      InShared<float4>(buffer + i * kWarp * sizeof(float) + Lane() * sizeof(float4)) = {
          values[i], values[i + 1], values[i + 2], values[i + 3]};
    }
    FenceForTma();
    __syncwarp();
    if (Lane() == 0) AddFloats(buffer, piece, kPieceBytes);
  }

  // `buffer` is as large as the keys.
  __device__ void Write(const Sums<kHeadDim>& own, const GradientSums& sums, const CUtensorMap& out,
                        uint32_t buffer) const {
    const int row = job_.first_key + warp_ * kWarpRows;
#pragma unroll
    for (int strip = 0; strip < T::kHeadStrips; ++strip) {
      const int col = job_.key_col + strip * kRowHalves;
      const float* values = own.values + strip * kStripVectors * kVector;
      if (sums.data != nullptr) {
        AddPiece(values, sums.PieceAt(row, col));
        continue;
      }
      const uint32_t rows = buffer + strip * kKeyStripBytes + warp_ * kWarpStripBytes;
#pragma unroll
      for (int i = 0; i < kStripVectors; ++i) {
        StoreVector(rows, i, Packed<Bf16>::From(EachOf([&](int j) {
                      return sums.scale * values[i * kVector + j];
                    })));
      }
      FenceForTma();
      __syncwarp();
      if (Lane() == 0) StoreTile(rows, out, row, col);
    }
  }

  const Arguments& args_;
  const Job<kHeadDim>& job_;
  T tiles_;
  int warp_;
  // The first of the thread's two. The other is 8 rows below.
  int key_;
  int spans_[2];
  Sums<kHeadDim> d_key_ = {}, d_value_ = {};
};

template <int kHeadDim>
__global__ void __launch_bounds__(3 * kWarpgroup, 1)
    BackwardKernel(const __grid_constant__ Arguments args) {
  AwaitPreviousKernel();
  extern __shared__ char memory[];
  const Tiles<kHeadDim> tiles = {
      static_cast<uint32_t>(RoundUp(__cvta_generic_to_shared(memory), kSharedAlignment))};
  if (threadIdx.x == 0) tiles.keys_arrived().Init(1);
  if (threadIdx.x < tiles.kStages) {
    tiles.full(threadIdx.x).Init(1);
    tiles.empty(threadIdx.x).Init(kWarps * kWarp);
  }
  __syncthreads();

  const Job<kHeadDim> job(args);
  // The shuffle tells the compiler that the warp agrees on this.
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);
  if (warp >= kWarps) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    if (threadIdx.x == kWarps * kWarp) LoadTiles(args, job, tiles);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    KeyGradients<kHeadDim>(args, job, tiles, warp).Run();
  }
}

template <int kHeadDim>
bool TryRunWith(const Launch& launch, const AttentionBackward& args) {
  using T = Tiles<kHeadDim>;
  const auto& [forward, d_out, d_qkv] = args.op;
  const AttentionShape& shape = forward.settings.shape;
  const float scale = forward.settings.scale;
  const int tokens = forward.packing.tokens;
  const AttentionJobs jobs(forward, T::kQueries, launch.multiprocessors);

  BackwardWorkspace work = {.sums = {{nullptr, d_qkv.query, scale},
                                     {nullptr, d_qkv.key, scale},
                                     {nullptr, d_qkv.value, 1}},
                            .rows = jobs.count * kKeys};
  auto* const floats = static_cast<float*>(args.workspace);
  for (int i = 0; i < (jobs.splits == 1 ? 1 : 3); ++i) {
    work.sums[i].data = floats + work.floats;
    work.floats += work.rows * work.sums[i].out.cols;
  }
  work.statistics = floats + work.floats;
  work.spans = reinterpret_cast<int*>(work.statistics + 2 * work.rows * shape.heads);
  if (reinterpret_cast<float*>(work.spans + work.rows) >
      floats + args.workspace_bytes / sizeof(float))
    return false;

  Enqueue(launch, PrepareKernel<kHeadDim, T::kQueries>,
          {BlocksFor(work.rows * shape.query_width() / kVector), kThreads}, args.op,
          args.full_length, work);
  // The rows of padding arrive as zeros, whatever they hold.
  const auto map = [&](const Tensor& matrix, int rows) {
    return MapOf(matrix.FirstRows(tokens), rows);
  };
  constexpr int kBytes = kSharedAlignment + T{0}.end();
  cudaFuncSetAttribute(BackwardKernel<kHeadDim>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                       kBytes);
  static_assert(kBytes <= 227 << 10);
  Enqueue(launch, BackwardKernel<kHeadDim>,
          {jobs.count * shape.kv_heads * jobs.splits, 3 * kWarpgroup, kBytes},
          {map(forward.qkv.query, T::kQueries), map(forward.qkv.key, kKeys),
           map(forward.qkv.value, kKeys), map(d_out, T::kQueries), map(d_qkv.key, kWarpRows),
           map(d_qkv.value, kWarpRows), work, shape, scale, launch.multiprocessors, jobs});
  Enqueue(launch, FinishKernel, {BlocksFor(work.floats / (2 * kVector)), kThreads}, work, tokens);
  return true;
}

}  // namespace

bool TryRun(const Launch& launch, const AttentionBackward& args) {
  const ops::Attention& forward = args.op.forward;
  const int64_t tokens = forward.packing.tokens;
  if (!launch.is_hopper || launch.deterministic || forward.settings.bidirectional ||
      forward.out.dtype != DType::kBF16 || tokens == 0 ||
      tokens > AttentionJobs::kMostTiles * kKeys) {
    return false;
  }
  const int head_dim = forward.settings.shape.head_dim;
  return head_dim == 128 ? TryRunWith<128>(launch, args)
                         : head_dim == 64 && TryRunWith<64>(launch, args);
}

}  // namespace octet::cuda::hopper
