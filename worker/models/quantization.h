#pragma once

#include "worker/models/config.h"
#include "worker/models/config_fields.h"

namespace octet {

// Reads `quantization_config`, and refuses a method whose weights cannot be loaded.
CheckpointQuantization ReadQuantization(ConfigFields& fields, const CheckpointLayout& layout);

}  // namespace octet
