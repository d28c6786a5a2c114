#pragma once

#include "worker/job/events.h"

namespace octet {

// Answers the start's task: a preview, a plan or a benchmark. None touches the output folder.
v1::RankResult RunTask(const v1::RankStart& start, const EventFn& emit);

}  // namespace octet
