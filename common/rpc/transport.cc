#include "common/rpc/transport.h"

#include <openssl/crypto.h>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/files.h"

namespace octet::rpc {

absl::StatusOr<std::string> ReadPem(const std::string& path, const std::string& kind) {
  OCTET_ASSIGN_OR_RETURN(std::string text, ReadFile(path));
  if (!absl::StrContains(text, kind + "-----")) {
    return absl::InvalidArgumentError(absl::StrCat(path, ": expected a PEM file with a ", kind));
  }
  return text;
}

// gRPC's threads outlive main, so OpenSSL must not free its state at exit.
void StartOpenSsl() { OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr); }

}  // namespace octet::rpc
