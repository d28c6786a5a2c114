#include "kernels/cuda/attention_graph.h"

#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include <unordered_map>

#include "absl/strings/str_cat.h"

namespace octet::cuda {
namespace {

namespace fe = cudnn_frontend;
using Node = std::shared_ptr<fe::graph::Tensor_attributes>;

enum IndexArray {
  kQueryLengths = kDValue + 1,
  kKeyLengths,
  kQueryOffsets,
  kKvOffsets,
  kHeadOffsets
};

// Far above the ids that the frontend gives its own tensors, since a graph uses only some of ours.
constexpr int64_t Uid(int tensor) { return (1 << 20) + tensor; }

class Builder {
 public:
  Builder(const AttentionProblem& problem, fe::graph::Graph& graph)
      : problem_(problem), shape_(problem.settings.shape), graph_(graph) {
    graph
        .set_io_data_type(problem.dtype == DType::kF16 ? fe::DataType_t::HALF
                                                       : fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    query_ = QueryHeads(Input(), kQuery);
    key_ = KvHeads(Input(), kKey);
    value_ = KvHeads(Input(), kValue);
  }

  void Forward() {
    auto [out, statistics] = graph_.sdpa(
        query_, key_, value_, Masked(fe::graph::SDPA_attributes()).set_generate_stats(true));
    QueryHeads(out, kOut)->set_output(true);
    Statistics(statistics)->set_output(true);
  }

  void Backward() {
    auto options = Masked(fe::graph::SDPA_backward_attributes());
    options.set_deterministic_algorithm(problem_.deterministic);
    if (packed()) {
      options.set_max_total_seq_len_q(problem_.packed_rows)
          .set_max_total_seq_len_kv(problem_.packed_rows);
    }
    auto [d_query, d_key, d_value] =
        graph_.sdpa_backward(query_, key_, value_, QueryHeads(Input(), kOut),
                             QueryHeads(Input(), kDOut), Statistics(Input()), options);
    QueryHeads(d_query, kDQuery)->set_output(true);
    KvHeads(d_key, kDKey)->set_output(true);
    KvHeads(d_value, kDValue)->set_output(true);
  }

 private:
  bool packed() const { return problem_.packed_rows != 0; }

  Node Input() { return graph_.tensor(fe::graph::Tensor_attributes()); }

  Node Array(IndexArray id, int64_t size, fe::DataType_t type) {
    Node& node = arrays_[id];
    if (node == nullptr) {
      node = Input();
      node->set_uid(Uid(id)).set_dim({size, 1, 1, 1}).set_stride({1, 1, 1, 1}).set_data_type(type);
    }
    return node;
  }

  Node Ragged(Node node, IndexArray offsets) {
    if (packed())
      node->set_ragged_offset(Array(offsets, problem_.batch + 1, fe::DataType_t::INT64));
    return node;
  }

  Node Heads(const Node& node, AttentionTensor id, int64_t heads, IndexArray offsets) {
    const int64_t width = heads * shape_.head_dim;
    node->set_uid(Uid(id))
        .set_dim({problem_.batch, heads, problem_.length, shape_.head_dim})
        .set_stride({problem_.length * width, shape_.head_dim, width, 1});
    return Ragged(node, offsets);
  }

  Node QueryHeads(const Node& node, AttentionTensor id) {
    return Heads(node, id, shape_.heads, kQueryOffsets);
  }
  Node KvHeads(const Node& node, AttentionTensor id) {
    return Heads(node, id, shape_.kv_heads, kKvOffsets);
  }

  Node Statistics(const Node& node) {
    const int64_t heads = shape_.heads;
    const int64_t length = problem_.length;
    node->set_uid(Uid(kLogSumExp))
        .set_data_type(fe::DataType_t::FLOAT)
        .set_dim({problem_.batch, heads, length, 1})
        .set_stride({heads * length, packed() ? 1 : length, packed() ? heads : 1, 1});
    return Ragged(node, kHeadOffsets);
  }

  template <typename Options>
  Options Masked(Options options) {
    options.set_attn_scale(problem_.settings.scale)
        .set_causal_mask(!problem_.settings.bidirectional);
    if (!problem_.full) {
      options.set_padding_mask(true)
          .set_seq_len_q(Array(kQueryLengths, problem_.batch, fe::DataType_t::INT32))
          .set_seq_len_kv(Array(kKeyLengths, problem_.batch, fe::DataType_t::INT32));
    }
    if (const int window = problem_.settings.window; window != 0)
      options.set_diagonal_band_left_bound(window);
    return options;
  }

  const AttentionProblem& problem_;
  const AttentionShape& shape_;
  fe::graph::Graph& graph_;
  std::unordered_map<IndexArray, Node> arrays_;
  Node query_, key_, value_;
};

template <typename Call>
absl::Status StatusOf(Call call) {
  try {
    fe::error_t result = call();
    return result.is_good() ? absl::OkStatus() : absl::InternalError(result.get_message());
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace

absl::StatusOr<AttentionGraph> AttentionGraph::Build(cudnnHandle_t handle,
                                                     const AttentionProblem& problem,
                                                     int64_t workspace_bytes) {
  AttentionGraph result;

  result.graph_ = std::make_shared<fe::graph::Graph>();
  absl::Status status = StatusOf([&] {
    Builder builder(problem, *result.graph_);
    problem.backward ? builder.Backward() : builder.Forward();
    return result.graph_->build(handle, {fe::HeurMode_t::A});
  });
  if (!status.ok()) return status;
  if (const int64_t needed = result.graph_->get_workspace_size(); needed > workspace_bytes) {
    return absl::InternalError(absl::StrCat("cuDNN asks for a workspace of ", needed,
                                            " bytes, and ", workspace_bytes, " were planned"));
  }
  return result;
}

absl::Status AttentionGraph::Run(cudnnHandle_t handle, const SampleIndex& index,
                                 const AttentionTensors& tensors, void* workspace) const {
  std::unordered_map<int64_t, void*> addresses = {{Uid(kQueryLengths), index.lengths},
                                                  {Uid(kKeyLengths), index.lengths},
                                                  {Uid(kQueryOffsets), index.query_offsets},
                                                  {Uid(kKvOffsets), index.kv_offsets},
                                                  {Uid(kHeadOffsets), index.head_offsets}};
  for (int id = 0; id < std::ssize(tensors); ++id) addresses[Uid(id)] = tensors[id].data;
  return StatusOf([&] { return graph_->execute(handle, addresses, workspace); });
}

}  // namespace octet::cuda
