#include "worker/planner/measured_rates.h"

#include <algorithm>
#include <chrono>

#include "kernels/ops/fill.h"
#include "kernels/ops/gemm.h"

namespace octet {
namespace {

using Clock = std::chrono::steady_clock;

// The ranks of all nodes send at once, and more each time, until that takes long enough to time.
absl::StatusOr<double> MeasureLink(Backend& backend, ProcessGroup& world) {
  constexpr double kEnoughSeconds = 0.05;
  const DeviceMesh& mesh = world.mesh();
  const int64_t most_bytes = backend.device().is_gpu() ? 256 << 20 : 8 << 20;
  OCTET_ASSIGN_OR_RETURN(const DeviceMemory memory, backend.Allocate(most_bytes));
  backend.Run(ops::Zero{{memory.get(), DType::kF32, 1, most_bytes / SizeOf(DType::kF32)}});
  char* const all = static_cast<char*>(memory.get());
  for (int64_t bytes = 4096;; bytes *= 4) {
    world.FollowBackend();
    world.AllGather(1, all + mesh.IndexInGroup(1, world.rank()) * bytes, all, bytes);
    OCTET_ASSIGN_OR_RETURN(const std::vector<Transfer> transfers, world.TakeTransfers());
    OCTET_ASSIGN_OR_RETURN(std::vector<double> times, world.ExchangeOne(transfers.back().seconds));
    // Some have waited for others to come.
    std::ranges::sort(times);
    const double seconds = std::max(times[(times.size() - 1) / 2], 1e-6);
    if (seconds >= kEnoughSeconds || 4 * bytes * mesh.nodes > most_bytes)
      return transfers.back().bytes_sent * mesh.node_ranks / seconds;
  }
}

}  // namespace

absl::StatusOr<CardRates> MeasureCpu(Backend& cpu) {
  constexpr int64_t kSide = 384;
  // The mean of so long a time, since a shared core reaches its best rate only for moments.
  constexpr std::chrono::duration<double> kEnough = std::chrono::milliseconds(100);
  std::vector<float> values(2 * kSide * kSide, 1);
  const Tensor both = {values.data(), DType::kF32, 2 * kSide, kSide};
  const Tensor factor = both.FirstRows(kSide);
  const ops::Gemm gemm = {{factor}, {factor}, {}, both.Rows(kSide, kSide)};
  cpu.Run(gemm);
  const Clock::time_point begin = Clock::now();
  for (int count = 1;; ++count) {
    cpu.Run(gemm);
    OCTET_RETURN_IF_ERROR(cpu.Synchronize());
    if (const std::chrono::duration<double> taken = Clock::now() - begin; taken >= kEnough)
      return CpuRates(2.0 * kSide * kSide * kSide * count / taken.count());
  }
}

absl::Status MeasureRates(Backend& backend, ProcessGroup& world, Fleet& fleet) {
  if (world.mesh().nodes == 1) return absl::OkStatus();
  OCTET_ASSIGN_OR_RETURN(fleet.link_bytes_per_second, MeasureLink(backend, world));
  // A GPU's rates are in the table.
  if (backend.device().is_gpu()) return absl::OkStatus();
  OCTET_ASSIGN_OR_RETURN(const CardRates own, MeasureCpu(backend));
  OCTET_ASSIGN_OR_RETURN(const std::vector<CardRates> all, world.ExchangeOne(own));
  fleet.cpu_rates = std::ranges::min(all, {}, &CardRates::half_flops);
  return absl::OkStatus();
}

}  // namespace octet
