#include "kernels/ops/attention.h"

#include <cblas.h>

#include <algorithm>
#include <vector>

#include "kernels/cpu/softmax.h"

namespace octet::cpu {
namespace {

// Queries go in blocks so that their scores stay in cache and most of the masked half is skipped.
constexpr int64_t kBlock = 64;

// Rows of one head inside a wider matrix.
struct Strided {
  float* data;
  int64_t stride;
};

// A block of one head's queries and the keys that any of them sees.
struct Block {
  int head;
  int kv_head;
  int64_t first_query;
  int64_t queries;
  int64_t first_key;
  int64_t keys;
};

class Heads {
 public:
  explicit Heads(const ops::Attention& args)
      : args_(args),
        shape_(args.settings.shape),
        query_(Floats::Read(args.qkv.query)),
        key_(Floats::Read(args.qkv.key)),
        value_(Floats::Read(args.qkv.value)) {}

  // Calls visit(block, scratch, scratch). Blocks that share keys run in order on one thread.
  template <typename Visit>
  void ForEachBlock(Visit visit) const {
    const int32_t* starts = args_.packing.starts.as<int32_t>();
    const int group = shape_.heads / shape_.kv_heads;
#pragma omp parallel for schedule(dynamic)
    for (int task = 0; task < args_.packing.samples * shape_.kv_heads; ++task) {
      const int kv_head = task % shape_.kv_heads;
      const int64_t begin = starts[task / shape_.kv_heads];
      const int64_t end = starts[task / shape_.kv_heads + 1];
      std::vector<float> scratch(2 * kBlock * (end - begin));
      for (int head = kv_head * group; head < (kv_head + 1) * group; ++head) {
        for (int64_t query = begin; query < end; query += kBlock) {
          const int64_t queries = std::min(kBlock, end - query);
          const int64_t key = FirstVisible(query, begin);
          const int64_t keys = (args_.settings.bidirectional ? end : query + queries) - key;
          visit(Block{head, kv_head, query, queries, key, keys}, scratch.data(),
                scratch.data() + scratch.size() / 2);
        }
      }
    }
  }

  Strided At(const Floats& matrix, int64_t row, int head) const {
    return {matrix.row(row) + head * shape_.head_dim, matrix.row(1) - matrix.row(0)};
  }
  Strided Queries(const Block& b) const { return At(query_, b.first_query, b.head); }
  Strided Keys(const Block& b) const { return At(key_, b.first_key, b.kv_head); }
  Strided Values(const Block& b) const { return At(value_, b.first_key, b.kv_head); }
  float scale() const { return args_.settings.scale; }

  // scores = factor * by_query * by_key^T
  void Dots(const Block& b, float factor, Strided by_query, Strided by_key, float* scores) const {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, b.queries, b.keys, shape_.head_dim, factor,
                by_query.data, by_query.stride, by_key.data, by_key.stride, 0, scores, b.keys);
  }
  // by_query = scores * by_key
  void MixKeys(const Block& b, const float* scores, Strided by_key, Strided by_query) const {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, b.queries, shape_.head_dim, b.keys, 1,
                scores, b.keys, by_key.data, by_key.stride, 0, by_query.data, by_query.stride);
  }
  // by_key += scores^T * by_query
  void AddToKeys(const Block& b, const float* scores, Strided by_query, Strided by_key) const {
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, b.keys, shape_.head_dim, b.queries, 1,
                scores, b.keys, by_query.data, by_query.stride, 1, by_key.data, by_key.stride);
  }

  // The attention weights, zero where masked. Forward writes each query's log-sum-exp. Backward
  // goes by that, to which a sink may have added.
  void Weights(const Block& b, float* weights, bool is_forward) const {
    Dots(b, scale(), Queries(b), Keys(b), weights);
    for (int64_t i = 0; i < b.queries; ++i) {
      const int64_t query = b.first_query + i;
      float* row = weights + i * b.keys;
      float* first = row + (FirstVisible(query, b.first_key) - b.first_key);
      float* last = row + (args_.settings.bidirectional ? b.keys : query + 1 - b.first_key);
      const float own = Softmax(first, last - first);
      float& stored = args_.log_sum_exp.as<float>()[query * shape_.heads + b.head];
      if (is_forward) stored = own;
      if (const float share = std::exp(own - stored); share != 1)
        std::for_each(first, last, [share](float& weight) { weight *= share; });
      std::fill(row, first, 0.0F);
      std::fill(last, row + b.keys, 0.0F);
    }
  }

 private:
  int64_t FirstVisible(int64_t query, int64_t floor) const {
    const int window = args_.settings.window;
    return window == 0 ? floor : std::max(floor, query + 1 - window);
  }

  const ops::Attention& args_;
  const AttentionShape& shape_;
  Floats query_, key_, value_;
};

void Attention(const ops::Attention& args) {
  const Heads heads(args);
  const Floats out = Floats::Zeros(args.out);
  heads.ForEachBlock([&](const Block& b, float* weights, float*) {
    heads.Weights(b, weights, /*is_forward=*/true);
    heads.MixKeys(b, weights, heads.Values(b), heads.At(out, b.first_query, b.head));
  });
  out.Store(args.out);
}

void AttentionBackward(const ops::AttentionBackward& op) {
  const ops::Attention& forward = op.forward;
  const ops::Qkv& d_qkv = op.d_qkv;
  const Heads heads(forward);
  const Floats out = Floats::Read(forward.out);
  const Floats upstream = Floats::Read(op.d_out);
  const Floats d_query = Floats::Zeros(d_qkv.query);
  const Floats d_key = Floats::Zeros(d_qkv.key);
  const Floats d_value = Floats::Zeros(d_qkv.value);
  heads.ForEachBlock([&](const Block& b, float* weights, float* d_scores) {
    const Strided d_block = heads.At(upstream, b.first_query, b.head);
    heads.Weights(b, weights, /*is_forward=*/false);
    heads.AddToKeys(b, weights, d_block, heads.At(d_value, b.first_key, b.kv_head));
    heads.Dots(b, 1, d_block, heads.Values(b), d_scores);
    for (int64_t i = 0; i < b.queries; ++i) {
      const float mean =
          cblas_sdot(forward.settings.shape.head_dim, heads.At(out, b.first_query + i, b.head).data,
                     1, d_block.data + i * d_block.stride, 1);
      const float scale = heads.scale();
      for (int64_t j = i * b.keys; j < (i + 1) * b.keys; ++j) {
        d_scores[j] = scale * weights[j] * (d_scores[j] - mean);
      }
    }
    heads.MixKeys(b, d_scores, heads.Keys(b), heads.At(d_query, b.first_query, b.head));
    heads.AddToKeys(b, d_scores, heads.Queries(b), heads.At(d_key, b.first_key, b.kv_head));
  });
  d_query.Store(d_qkv.query);
  d_key.Store(d_qkv.key);
  d_value.Store(d_qkv.value);
}

const bool kRegistered = Kernels::Register(Attention, AttentionBackward);

}  // namespace
}  // namespace octet::cpu
