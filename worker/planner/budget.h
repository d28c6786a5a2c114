#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "worker/engine/stage.h"
#include "worker/offload/arenas.h"
#include "worker/planner/request.h"

namespace octet {

// Of one rank.
struct Bytes {
  int64_t device = 0;
  int64_t host = 0;
  int64_t disk = 0;

  Bytes operator+(const Bytes& other) const {
    return {device + other.device, host + other.host, disk + other.disk};
  }
};

// What was taken under these labels.
Bytes BytesOf(const Arenas& arenas, std::initializer_list<const char*> labels);

using Part = std::pair<std::string_view, int64_t>;
using Parts = std::map<std::string_view, int64_t>;

int64_t Sum(const Parts& parts);
std::vector<Part> LargestFirst(const Parts& parts);

// All that a rank takes.
struct Footprint {
  Parts device;
  Parts host;
  int64_t disk = 0;
};

// The memory that a rank may use, and what of it goes to others than the engine.
class Budget {
 public:
  // With `part`, the first rank's, it counts the process groups that splitting the model adds.
  Budget(const v1::JobSpec& spec, const PlanRequest& request, const ModelPart* part = nullptr);

  const Bytes& limit() const { return limit_; }
  // On the device, once anything goes to the disk.
  int64_t DiskReserve() const;
  // What is left beside the reserves and what the engine uses. It may be negative.
  Bytes Spare(const Bytes& used) const;
  // By how many bytes that is too much, in all.
  int64_t Excess(const Bytes& used) const;
  // Of the stage that needs most on its device.
  Footprint Measure(std::span<const Stage> stages, const Layout& layout) const;

 private:
  const PlanRequest& request_;
  Bytes limit_;
  Footprint reserves_;
};

// The weights and moments that a checkpoint holds.
int64_t StateBytes(const ParameterTable& table, const Precision& precision);

// 1.5 GiB
std::string FormatSize(int64_t bytes);

}  // namespace octet
