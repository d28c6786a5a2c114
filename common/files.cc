#include "common/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "common/confinement.h"

namespace octet {

namespace fs = std::filesystem;

absl::Status FileError(std::string_view action, const fs::path& path) {
  const int error = errno;
  const std::string message = absl::StrCat("cannot ", std::string(action), " ", path.string(), ": ",
                                           std::generic_category().message(error));
  switch (error) {
    case ENOENT:
      return absl::NotFoundError(message + "; check the path");
    case EACCES:
    case EPERM:
    case EROFS:
      return absl::PermissionDeniedError(message + "; check its permissions");
    case EEXIST:
    case EISDIR:
    case ELOOP:
    case ENAMETOOLONG:
    case ENOTDIR:
      return absl::InvalidArgumentError(message + "; check the path");
    default:
      return absl::InternalError(message);
  }
}

bool Exists(const std::filesystem::path& path) { return access(path.c_str(), F_OK) == 0; }

bool IsInside(const fs::path& path, const fs::path& folder) {
  std::error_code ignored;
  const fs::path relative = fs::relative(path, folder, ignored);
  return !relative.empty() && *relative.begin() != "..";
}

absl::StatusOr<std::string> ReadFile(const fs::path& path) {
  OCTET_ASSIGN_OR_RETURN(const Descriptor file, Descriptor::Open(path, O_RDONLY));
  std::string bytes;
  std::array<char, 1 << 16> buffer{};
  while (true) {
    const ssize_t count = read(file.get(), buffer.data(), buffer.size());
    if (count == 0) return bytes;
    if (count > 0) bytes.append(buffer.data(), count);
    if (count < 0 && errno != EINTR) return FileError("read", path);
  }
}

absl::Status WriteAll(int descriptor, std::string_view bytes, const fs::path& path) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count >= 0) bytes.remove_prefix(count);
    if (count < 0 && errno != EINTR) return FileError("write", path);
  }
  return absl::OkStatus();
}

absl::Status WriteFileAtomically(const fs::path& path, std::string_view bytes) {
  const fs::path draft = absl::StrCat(path.string(), ".tmp-", gettid());
  OCTET_ASSIGN_OR_RETURN(const Descriptor file,
                         Descriptor::Open(draft, O_WRONLY | O_CREAT | O_TRUNC));
  absl::Status status = WriteAll(file.get(), bytes, path);
  if (status.ok() && (fsync(file.get()) != 0 || rename(draft.c_str(), path.c_str()) != 0)) {
    status = FileError("write", path);
  }
  if (!status.ok()) unlink(draft.c_str());
  return status;
}

absl::Status MakeFolders(const fs::path& path) {
  OCTET_RETURN_IF_ERROR(Confinement::OfThisProcess().Check(path));
  std::error_code error;
  fs::create_directories(path, error);
  if (!error) return absl::OkStatus();
  errno = error.value();
  return FileError("create the folder", path);
}

absl::Status MakeFolder(const fs::path& path) {
  OCTET_RETURN_IF_ERROR(Confinement::OfThisProcess().Check(path));
  if (mkdir(path.c_str(), 0777) == 0 || errno == EEXIST) return absl::OkStatus();
  return FileError("create the folder", path);
}

absl::Status SyncFolder(const fs::path& path) {
  OCTET_ASSIGN_OR_RETURN(const Descriptor folder, Descriptor::Open(path, O_RDONLY | O_DIRECTORY));
  // Some file systems have nothing to sync in a folder, and say so.
  return fsync(folder.get()) == 0 || errno == EINVAL ? absl::OkStatus() : FileError("write", path);
}

absl::StatusOr<std::vector<std::string>> ListFolder(const fs::path& path) {
  OCTET_RETURN_IF_ERROR(Confinement::OfThisProcess().Check(path));
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (!error || error == std::errc::no_such_file_or_directory) return names;
  errno = error.value();
  return FileError("list", path);
}

fs::path CacheFolder() {
  const auto setting = [](const char* name) {
    const char* value = std::getenv(name);
    return fs::path(value == nullptr ? "" : value);
  };
  if (fs::path own = setting("OCTET_CACHE"); !own.empty()) return own;
  if (const fs::path xdg = setting("XDG_CACHE_HOME"); !xdg.empty()) return xdg / "octet";
  if (const fs::path home = setting("HOME"); !home.empty()) return home / ".cache/octet";
  return absl::StrCat("/tmp/octet-", getuid());
}

Descriptor::~Descriptor() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::StatusOr<Descriptor> Descriptor::Open(const fs::path& path, int flags) {
  OCTET_RETURN_IF_ERROR(Confinement::OfThisProcess().Check(path));
  Descriptor file(open(path.c_str(), flags | O_CLOEXEC, 0666));
  if (file.get() < 0) return FileError("open", path);
  OCTET_RETURN_IF_ERROR(Confinement::OfThisProcess().CheckOpened(file.get(), path));
  return file;
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

absl::StatusOr<MappedFile> MappedFile::Open(const fs::path& path) {
  OCTET_ASSIGN_OR_RETURN(const Descriptor file, Descriptor::Open(path, O_RDONLY | O_NONBLOCK));
  struct stat facts {};
  if (fstat(file.get(), &facts) != 0) return FileError("read", path);
  if (!S_ISREG(facts.st_mode)) {
    return absl::InvalidArgumentError(path.string() + " is not a regular file; check the path");
  }
  MappedFile mapped;
  if (facts.st_size == 0) return mapped;
  void* address = mmap(nullptr, facts.st_size, PROT_READ, MAP_SHARED, file.get(), 0);
  if (address == MAP_FAILED) return FileError("map", path);
  mapped.bytes_ = {static_cast<const char*>(address), static_cast<size_t>(facts.st_size)};
  return mapped;
}

}  // namespace octet
