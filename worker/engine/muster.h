#pragma once

#include <filesystem>
#include <functional>
#include <future>

#include "octet/v1/rank.pb.h"
#include "worker/engine/inputs.h"
#include "worker/sharding/gang.h"

// What the ranks of a job settle among themselves before the first step and after the last. For a
// rank that is alone, none of it waits or needs a store.

namespace octet {

// Tells NCCL the interface of this rank's address, unless the worker has named one. It changes the
// environment, so it comes before any thread that reads that.
void ChooseInterface(const v1::RankStart& start);

// `give_up` is as in Membership.
absl::StatusOr<std::unique_ptr<Gang>> JoinGang(const v1::RankStart& start, Backend& backend,
                                               Store* store,
                                               std::function<void(const absl::Status&)> give_up);

// Returns once every rank has its inputs, and has the same. Reading them may take any time, since
// the ranks keep answering each other, and only one that falls silent is timed out.
absl::StatusOr<Inputs> AwaitInputs(const v1::RankStart& start, Gang& gang,
                                   std::future<absl::StatusOr<Inputs>>& loading);

// Fails unless every rank sees what rank 0 writes into the folder.
absl::Status CheckSharedFolder(const v1::RankStart& start, Gang& gang,
                               const std::filesystem::path& folder);

// Returns once no rank needs its connections any more.
void TakeLeave(const v1::RankStart& start, Store* store);

// After a collective failed: a rank that waits is seldom the cause, and all that wait end up here.
// So this calls the roll, and blames who does not answer.
v1::Failure BlameForCollective(const v1::RankStart& start, Store& store, const std::string& reason);

}  // namespace octet
