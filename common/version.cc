#include "common/version.h"

namespace octet {

const char* Version() { return OCTET_VERSION; }

}  // namespace octet
