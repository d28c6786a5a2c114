#include "worker/checkpoint/claim.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <nlohmann/json.hpp>
#include <random>
#include <thread>

#include "absl/strings/str_cat.h"
#include "common/json_object.h"
#include "worker/checkpoint/numbered.h"

namespace octet {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr const char* kRecordFile = "claim.json";
constexpr const char* kSupersededPayload = "octet/superseded";
// A process that was killed keeps its lock while its memory is freed.
constexpr auto kPause = 100ms;
constexpr int kTries = 20;

absl::Status Superseded(const fs::path& folder, const std::string& how) {
  absl::Status status = absl::UnavailableError(absl::StrCat(
      "output_dir ", folder.string(), " ", how, ", so this attempt writes nothing more to it"));
  status.SetPayload(kSupersededPayload, {});
  return status;
}

std::string RandomName() {
  std::random_device source;
  return absl::StrCat(absl::Hex(source(), absl::kZeroPad8), absl::Hex(source(), absl::kZeroPad8));
}

int64_t LatestNumber(const fs::path& claims) {
  const std::vector<int64_t> numbers = NumberedEntries(claims, "").value_or(std::vector<int64_t>());
  return numbers.empty() ? 0 : numbers.back();
}

absl::Status MayFollow(const fs::path& folder, int64_t number, const Claimant& claimant) {
  const fs::path path = folder / kClaimsFolder / std::to_string(number) / kRecordFile;
  const nlohmann::json record = ReadJsonObject(path).value_or(nlohmann::json::object());
  const nlohmann::json job = record.value("job_id", nlohmann::json());
  const nlohmann::json attempt = record.value("attempt", nlohmann::json());
  if (job == claimant.job_id && attempt.is_number()) {
    if (attempt < claimant.attempt) return absl::OkStatus();
    if (attempt > claimant.attempt) {
      return Superseded(folder, "has been claimed by attempt " + attempt.dump());
    }
  }
  const absl::StatusOr<Descriptor> file = Descriptor::Open(path, O_RDONLY);
  // Where the file system has no locks, the newer job wins.
  if (!file.ok() || flock(file->get(), LOCK_SH | LOCK_NB) == 0 || errno != EWOULDBLOCK) {
    return absl::OkStatus();
  }
  return absl::AlreadyExistsError(absl::StrCat("output_dir ", folder.string(),
                                               " is in use by the running job ", Brief(job),
                                               "; choose another folder, or end that job"));
}

}  // namespace

bool IsSuperseded(const absl::Status& status) {
  return status.GetPayload(kSupersededPayload).has_value();
}

absl::StatusOr<Claim> Claim::Make(const fs::path& folder, const Claimant& claimant) {
  for (int tries = 1;; ++tries) {
    const int64_t latest = LatestNumber(folder / kClaimsFolder);
    const absl::Status allowed = MayFollow(folder, latest, claimant);
    absl::StatusOr<Claim> claim = allowed.ok() ? Enter(folder, claimant, latest + 1) : allowed;
    const bool may_pass = absl::IsNotFound(claim.status()) || absl::IsAlreadyExists(claim.status());
    if (!may_pass || tries == kTries) return claim;
    std::this_thread::sleep_for(kPause);
  }
}

absl::StatusOr<Claim> Claim::Enter(const fs::path& folder, const Claimant& claimant,
                                   int64_t number) {
  // A number can come round again, but no stage's name does.
  const std::string name = RandomName();
  const fs::path draft = folder / kClaimsFolder / ("new-" + name);
  const fs::path place = folder / kClaimsFolder / std::to_string(number);
  Descriptor record;
  absl::Status entered = [&]() -> absl::Status {
    OCTET_RETURN_IF_ERROR(MakeFolders(draft / name));
    OCTET_ASSIGN_OR_RETURN(record, Descriptor::Open(draft / kRecordFile, O_WRONLY | O_CREAT));
    flock(record.get(), LOCK_EX | LOCK_NB);
    const nlohmann::json facts = {{"job_id", claimant.job_id}, {"attempt", claimant.attempt}};
    OCTET_RETURN_IF_ERROR(WriteAll(record.get(), facts.dump() + "\n", draft / kRecordFile));
    if (fsync(record.get()) != 0) return FileError("write", draft / kRecordFile);
    // Of those who try one number, one succeeds.
    if (rename(draft.c_str(), place.c_str()) == 0) return absl::OkStatus();
    if (errno != ENOTEMPTY && errno != EEXIST) return FileError("rename", draft);
    return absl::NotFoundError(absl::StrCat("other jobs keep claiming ", folder.string()));
  }();
  if (std::error_code ignored; !entered.ok()) {
    fs::remove_all(draft, ignored);
    return entered;
  }
  Claim claim(folder, place / name, std::move(record));
  OCTET_RETURN_IF_ERROR(claim.DiscardOthers(number));
  return claim;
}

absl::Status Claim::DiscardOthers(int64_t number) const {
  const fs::path claims = folder_ / kClaimsFolder;
  OCTET_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(claims));
  // After that listing, so that no later claim is in it. This process may have slept since it chose
  // its number.
  if (LatestNumber(claims) != number) {
    return absl::NotFoundError(absl::StrCat("other jobs keep claiming ", folder_.string()));
  }
  for (const std::string& name : names) {
    if (name != std::to_string(number)) OCTET_RETURN_IF_ERROR(Discard(claims / name));
  }
  return Check();
}

Claim::~Claim() {
  if (std::error_code ignored; record_.get() >= 0) fs::remove_all(stage_, ignored);
}

absl::Status Claim::Check() const {
  if (access(stage_.c_str(), F_OK) == 0 || (errno != ENOENT && errno != ESTALE)) {
    return absl::OkStatus();
  }
  return Superseded(folder_, "has been claimed by a later attempt or another job, or was removed");
}

absl::Status Claim::Publish(const fs::path& draft, const fs::path& target) const {
  if (rename(draft.c_str(), target.c_str()) == 0) return SyncFolder(target.parent_path());
  absl::Status failure = FileError("write", target);
  OCTET_RETURN_IF_ERROR(Check());
  return failure;
}

absl::Status Claim::WriteFile(const fs::path& target, std::string_view bytes) const {
  const fs::path draft = stage_ / target.filename();
  const absl::Status written = WriteFileAtomically(draft, bytes);
  OCTET_RETURN_IF_ERROR(Check());
  OCTET_RETURN_IF_ERROR(written);
  return Publish(draft, target);
}

absl::Status Claim::Rename(const fs::path& source, const fs::path& target) const {
  const fs::path between = stage_ / RandomName();
  OCTET_RETURN_IF_ERROR(Publish(source, between));
  return Publish(between, target);
}

absl::Status Claim::Discard(const fs::path& target) const {
  const fs::path doomed = stage_ / RandomName();
  if (rename(target.c_str(), doomed.c_str()) != 0) {
    return errno == ENOENT ? Check() : FileError("remove", target);
  }
  // A client of a network file system can still reach a folder that was only renamed. What cannot
  // be removed now goes with the stage.
  std::error_code ignored;
  fs::remove_all(doomed, ignored);
  return absl::OkStatus();
}

void Claim::Withdraw() const {
  if (rmdir(stage_.c_str()) != 0) return;
  unlink((stage_.parent_path() / kRecordFile).c_str());
  rmdir(stage_.parent_path().c_str());
  rmdir((folder_ / kClaimsFolder).c_str());
}

}  // namespace octet
