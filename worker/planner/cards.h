#pragma once

#include <string>
#include <utility>

#include "kernels/device/forwarding_backend.h"

namespace octet {

// What a card sustains in training, a second.
struct CardRates {
  double half_flops = 0;
  double fp8_flops = 0;
  double attention_flops = 0;
  double memory_bytes = 0;
  // One way: to pinned host memory, and to the other cards of its node.
  double host_link_bytes = 0;
  double peer_link_bytes = 0;
  // In seconds: what an op takes for starting and draining, and a transfer however small it is.
  double op_overhead = 6.5e-6;
  double transfer_overhead = 20e-6;
  // The share that is saved of the time in which a computation and a transfer run side by side.
  double overlap = 1;
};

// For a card that is not in the table, those of one of its generation. The CPU gets an H100's.
CardRates RatesOf(const DeviceInfo& device);

// Of a CPU rank whose GEMMs reach `flops`. The default is a core of an AMD EPYC.
CardRates CpuRates(double flops = 50e9);

// Dense BF16 operations a second by the data sheet; 0 if the card is not in the table.
double PeakFlops(const DeviceInfo& device);

// A card by a name such as h100-80gb, with nothing else running on it.
absl::StatusOr<DeviceInfo> CardNamed(const std::string& name);

// The same from what the driver says of one.
DeviceInfo IdleCard(const std::string& name, int compute_capability, int64_t memory_bytes);

// Stands for a GPU that is not open, or not there. It is good for planning alone.
class ImaginedGpu final : public ForwardingBackend {
 public:
  ImaginedGpu(Backend& cpu, DeviceInfo card) : ForwardingBackend(cpu), card_(std::move(card)) {}

  const DeviceInfo& device() const override { return card_; }
  int64_t WorkspaceBytes(const OpLimits& limits) const override;

 private:
  DeviceInfo card_;
};

}  // namespace octet
