#include <iostream>

#include "client/commands.h"
#include "client/render.h"
#include "common/probe.h"
#include "common/spec/json.h"
#include "common/version.h"

namespace octet::client {

absl::StatusOr<ExitStatus> Doctor(const Arguments& arguments) {
  OCTET_ASSIGN_OR_RETURN(const v1::Probe probe, ProbeMachine());
  if (arguments.json) {
    std::cout << ToJson(probe) << '\n';
  } else {
    std::cout << "octet " << Version() << "\n\n" << RenderProbe(probe);
  }
  return ExitStatus::kDone;
}

}  // namespace octet::client
