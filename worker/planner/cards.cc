#include "worker/planner/cards.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/printable.h"
#include "kernels/cuda/workspace.h"
#include "worker/planner/budget.h"

namespace octet {
namespace {

struct Card {
  // For `--gpu`, if it can be named there.
  const char* name;
  // Part of what the driver calls it. The first card that matches counts.
  const char* model;
  int compute_capability;
  // What CUDA offers of the card's memory, rounded down.
  int64_t mebibytes;
  // From NVIDIA's data sheets: dense BF16 with FP32 sums, and in GB/s the memory and, one way, the
  // link to the host and that to the node's other cards.
  double teraflops;
  double memory;
  double host_link;
  double peer_link;
};

constexpr std::array<Card, 12> kCards = {{
    {"", "H100 PCIe", 90, 81000, 756, 2000, 64, 64},
    {"", "H200 NVL", 90, 143000, 835, 4800, 64, 450},
    {"h100-94gb", "H100 NVL", 90, 95000, 835, 3900, 64, 300},
    {"h100-80gb", "H100", 90, 81000, 989, 3350, 64, 450},
    {"h200-141gb", "H200", 90, 143000, 989, 4800, 64, 450},
    {"a100-40gb", "A100-SXM4-40GB", 80, 40300, 312, 1555, 32, 300},
    {"a100-80gb", "A100", 80, 81000, 312, 2039, 32, 300},
    {"l40s-48gb", "L40S", 89, 45400, 362, 864, 32, 32},
    {"l4-24gb", "NVIDIA L4", 89, 22400, 121, 300, 32, 32},
    {"rtx4090-24gb", "RTX 4090", 89, 24000, 165, 1008, 32, 32},
    {"rtx3090-24gb", "RTX 3090", 86, 24000, 71, 936, 32, 32},
    {"rtx3060-12gb", "RTX 3060", 86, 11900, 25.5, 360, 32, 32},
}};

const Card* Find(const std::string& name) {
  const auto* card = std::ranges::find_if(kCards, [&](const Card& each) {
    return name == each.name || name.find(each.model) != std::string::npos;
  });
  return card == kCards.end() ? nullptr : card;
}

}  // namespace

CardRates RatesOf(const DeviceInfo& device) {
  const Card* card = Find(device.name);
  if (card == nullptr) {
    const int capability = device.compute_capability;
    card = Find(capability == 80   ? "a100-80gb"
                : capability == 86 ? "rtx3090-24gb"
                : capability == 89 ? "l40s-48gb"
                                   : "h100-80gb");
  }
  // The shares of the data sheet's rates are those measured on an H100.
  const double flops = card->teraflops * 1e12;
  return {.half_flops = 0.70 * flops,
          .fp8_flops = 1.365 * flops,
          .attention_flops = 0.385 * flops,
          .memory_bytes = 0.806e9 * card->memory,
          .host_link_bytes = 0.844e9 * card->host_link,
          .peer_link_bytes = 0.844e9 * card->peer_link};
}

// The other rates are taken to go with that one as they do on that core, which also has to move the
// messages, and to keep step with the slowest rank.
CardRates CpuRates(double flops) {
  return {.half_flops = 0.86 * flops,
          .fp8_flops = 0.86 * flops,
          .attention_flops = 0.35 * flops,
          .memory_bytes = 0.1 * flops,
          .host_link_bytes = 0.1 * flops,
          .peer_link_bytes = 0.4e9,
          .transfer_overhead = 200e-6,
          .overlap = 0.5};
}

double PeakFlops(const DeviceInfo& device) {
  const Card* card = Find(device.name);
  return card == nullptr ? 0 : card->teraflops * 1e12;
}

DeviceInfo IdleCard(const std::string& name, int compute_capability, int64_t memory_bytes) {
  return {name, compute_capability, memory_bytes - kContextBytes};
}

absl::StatusOr<DeviceInfo> CardNamed(const std::string& name) {
  std::string names;
  for (const Card& card : kCards) {
    if (*card.name == 0) continue;
    if (absl::AsciiStrToLower(name) == card.name)
      return IdleCard(card.name, card.compute_capability, card.mebibytes << 20);
    absl::StrAppend(&names, names.empty() ? "" : ", ", card.name);
  }
  return absl::InvalidArgumentError(absl::StrCat("--gpu cannot be ", Printable(name),
                                                 "; use one of ", names,
                                                 ", with memory.limit for a card of another size"));
}

int64_t ImaginedGpu::WorkspaceBytes(const OpLimits& limits) const {
  return cuda::WorkspaceBytes(limits, cuda::CanPackAttention(card_.compute_capability));
}

}  // namespace octet
