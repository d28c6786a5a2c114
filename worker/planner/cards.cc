#include "worker/planner/cards.h"

#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/printable.h"
#include "kernels/cuda/workspace.h"
#include "worker/planner/budget.h"

namespace octet {
namespace {

struct Card {
  const char* name;
  int compute_capability;
  // What CUDA offers of the card's memory, rounded down.
  int64_t mebibytes;
};

constexpr std::array<Card, 10> kCards = {{{"h100-80gb", 90, 81000},
                                          {"h100-94gb", 90, 95000},
                                          {"h200-141gb", 90, 143000},
                                          {"a100-40gb", 80, 40300},
                                          {"a100-80gb", 80, 81000},
                                          {"l40s-48gb", 89, 45400},
                                          {"l4-24gb", 89, 22400},
                                          {"rtx4090-24gb", 89, 24000},
                                          {"rtx3090-24gb", 86, 24000},
                                          {"rtx3060-12gb", 86, 11900}}};

}  // namespace

DeviceInfo IdleCard(const std::string& name, int compute_capability, int64_t memory_bytes) {
  return {name, compute_capability, memory_bytes - kContextBytes};
}

absl::StatusOr<DeviceInfo> CardNamed(const std::string& name) {
  std::string names;
  for (const Card& card : kCards) {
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
