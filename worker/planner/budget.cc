#include "worker/planner/budget.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "common/spec/size.h"
#include "kernels/device/host_memory.h"
#include "octet/v1/job_spec.pb.h"
#include "worker/engine/engine.h"

namespace octet {
namespace {

constexpr int64_t kMiB = 1 << 20;
// For the kernels that cuBLASLt and cuDNN load when they are first used.
constexpr int64_t kKernelBytes = 384 * kMiB;
// For NCCL's kernels and buffers, and for those that it has for each other card of the node.
constexpr int64_t kNcclBytes = 1024 * kMiB;
constexpr int64_t kNcclPeerBytes = 384 * kMiB;
// For each further process group of a split model, beside those for its other cards.
constexpr int64_t kNcclGroupBytes = 512 * kMiB;
// For the buffers that cuFile copies through.
constexpr int64_t kCuFileBytes = 512 * kMiB;
// In host memory: the code, the tokenizer and small buffers, and on a GPU NVIDIA's libraries.
constexpr int64_t kCpuProgramBytes = 128 * kMiB;
constexpr int64_t kGpuProgramBytes = 2048 * kMiB;

int64_t Lesser(int64_t free, const std::string& setting) {
  return std::min(free, ParseSize(setting).value_or(free));
}

// What a split model's further process groups take.
struct GroupBytes {
  int64_t exchange = 0;
  int64_t nccl = 0;
};

// The first and the last stage have the most.
GroupBytes GroupBytesOf(const ModelPart& part, const DeviceMesh& mesh) {
  const Parallelism& parallelism = part.chunks.front().parallelism;
  GroupBytes most;
  for (const int rank : {0, mesh.ranks() - 1}) {
    const MeshPlace place(mesh, parallelism, rank);
    GroupBytes own;
    for (const int members : MeshGroups::NodeMembers(place, mesh, place.ReplicaSets(part))) {
      own.exchange += ProcessGroup::kSubgroupExchangeBytes;
      own.nccl += kNcclGroupBytes + (members - 1) * kNcclPeerBytes;
    }
    most = {std::max(most.exchange, own.exchange), std::max(most.nccl, own.nccl)};
  }
  return most;
}

}  // namespace

Bytes BytesOf(const Arenas& arenas, std::initializer_list<const char*> labels) {
  Bytes bytes;
  for (const char* label : labels) {
    const auto in = [&](const Arena& arena) {
      return arena.parts().contains(label) ? arena.parts().at(label) : 0;
    };
    bytes = bytes + Bytes{in(arenas.device), in(arenas.host)};
  }
  return bytes;
}

int64_t Sum(const Parts& parts) {
  int64_t sum = 0;
  for (const auto& [name, bytes] : parts) sum += bytes;
  return sum;
}

std::vector<Part> LargestFirst(const Parts& parts) {
  std::vector<Part> sorted(parts.begin(), parts.end());
  std::ranges::sort(sorted, std::greater<>(), &Part::second);
  return sorted;
}

Budget::Budget(const v1::JobSpec& spec, const PlanRequest& request, const ModelPart* part)
    : request_(request) {
  const DeviceInfo& device = request.backend.device();
  const Fleet& fleet = request.fleet;
  const v1::MemorySpec& memory = spec.memory();
  const int sharers = fleet.mesh.host_ranks;
  // What is free was counted with the process already there.
  const int64_t present = device.is_gpu() ? kContextBytes : kCpuProgramBytes;
  limit_.device = Lesser(fleet.free_bytes.value_or(device.free_bytes) + present, memory.limit());
  const int64_t available = fleet.host_free_bytes ? *fleet.host_free_bytes : AvailableHostBytes();
  // Pinned memory cannot be swapped, so the system is left a tenth.
  const int64_t usable = device.is_gpu() ? available / 10 * 9 : available + sharers * present;
  limit_.host = Lesser(usable, memory.host_limit()) / sharers;
  limit_.disk = fleet.disk.free_bytes / sharers;

  reserves_.device[device.is_gpu() ? "reserve for the context" : "reserve for the program"] =
      present;
  if (device.is_gpu()) {
    reserves_.device["reserve for cuBLASLt and cuDNN"] = kKernelBytes;
    reserves_.host["reserve for the program"] = kGpuProgramBytes;
  }
  // A matrix is quantised whole, with a byte for each code and at most as much for the scales.
  for (const Parameter& parameter : request.graph.parameters.all) {
    if (!parameter.may_be_quantized) continue;
    int64_t& bytes = reserves_.host["reserve in case the base is quantised"];
    bytes = std::max(bytes, 2 * parameter.size());
  }
  if (fleet.mesh.ranks() == 1) return;
  const GroupBytes groups = part == nullptr ? GroupBytes{} : GroupBytesOf(*part, fleet.mesh);
  reserves_.device["exchange buffer"] = ProcessGroup::kExchangeBytes + groups.exchange;
  if (device.is_gpu()) {
    reserves_.device["reserve for NCCL"] =
        std::max(kNcclBytes + (sharers - 1) * kNcclPeerBytes, fleet.collective_bytes) + groups.nccl;
  }
  // Rank 0 puts one parameter together at a time, and holds the last meanwhile.
  const int64_t largest =
      std::ranges::max(request.graph.parameters.all, {}, &Parameter::size).size();
  reserves_.host["export"] = 2 * largest * SizeOf(DType::kF32) / sharers;
}

int64_t Budget::DiskReserve() const {
  return request_.backend.device().is_gpu() ? kCuFileBytes : 0;
}

Bytes Budget::Spare(const Bytes& used) const {
  const int64_t device = used.device + Sum(reserves_.device) + (used.disk > 0 ? DiskReserve() : 0);
  const int64_t host =
      used.host + Sum(reserves_.host) + (request_.backend.device().is_gpu() ? 0 : device);
  return {limit_.device - device, limit_.host - host, limit_.disk - used.disk};
}

int64_t Budget::Excess(const Bytes& used) const {
  const Bytes spare = Spare(used);
  const auto over = [](int64_t bytes) { return std::max<int64_t>(0, -bytes); };
  return over(spare.device) + over(spare.host) + over(spare.disk);
}

Footprint Budget::Measure(std::span<const Stage> stages, const Layout& layout) const {
  Arenas arenas;
  for (const Stage& stage : stages) {
    const Arenas own = Engine::Measure(request_.backend, stage, layout);
    if (own.device.used() > arenas.device.used()) arenas = own;
  }
  Footprint footprint = reserves_;
  footprint.device.insert(arenas.device.parts().begin(), arenas.device.parts().end());
  footprint.host.insert(arenas.host.parts().begin(), arenas.host.parts().end());
  footprint.disk = arenas.disk_bytes;
  if (footprint.disk > 0 && DiskReserve() > 0)
    footprint.device["reserve for cuFile"] = DiskReserve();
  if (layout.snapshots) {
    footprint.host["copy for checkpoints"] =
        StateBytes(request_.graph.parameters, layout.precision) / layout.mesh.ranks();
  }
  if (!request_.backend.device().is_gpu())
    footprint.host["training on the CPU"] = Sum(footprint.device);
  return footprint;
}

int64_t StateBytes(const ParameterTable& table, const Precision& precision) {
  const int64_t first = SizeOf(precision.moments);
  const int64_t second = SizeOf(SecondMomentFormat(precision.moments));
  const int64_t block =
      kBlockValues * (SizeOf(precision.weights) + first + second) + (first == 1 ? 8 : 0);
  int64_t bytes = 0;
  for (ParameterId id = 0; id < std::ssize(table.all); ++id) {
    const Parameter& parameter = table.all[id];
    if (!table.IsInCheckpoints(id)) continue;
    if (parameter.is_replicated()) {
      bytes += (parameter.trained ? 12 : 4) * parameter.size();
    } else if (parameter.trained) {
      bytes += DivideUp(parameter.size(), kBlockValues) * block;
    } else {
      bytes += parameter.size() * SizeOf(FrozenFormat(precision));
    }
  }
  return bytes;
}

std::string FormatSize(int64_t bytes) {
  if (bytes < 1024 * kMiB) return absl::StrFormat("%.1f MiB", bytes * 0x1p-20);
  return absl::StrFormat("%.2f GiB", bytes * 0x1p-30);
}

}  // namespace octet
