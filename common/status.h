#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

// Codes carry one distinction that users see. InvalidArgument, NotFound, AlreadyExists,
// FailedPrecondition, PermissionDenied and ResourceExhausted blame the job's input (exit status
// 2). Every other code blames the system (exit status 1).

#define OCTET_RETURN_IF_ERROR(expression)                               \
  do {                                                                  \
    if (absl::Status octet_status = (expression); !octet_status.ok()) { \
      return octet_status;                                              \
    }                                                                   \
  } while (false)

#define OCTET_JOIN_EXPANDED(a, b) a##b
#define OCTET_JOIN(a, b) OCTET_JOIN_EXPANDED(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define OCTET_ASSIGN_OR_RETURN_AS(result, target, expression) \
  auto result = (expression);                                 \
  if (!result.ok()) return result.status();                   \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define OCTET_ASSIGN_OR_RETURN(target, expression) \
  OCTET_ASSIGN_OR_RETURN_AS(OCTET_JOIN(octet_result_, __LINE__), target, expression)

namespace octet {

// Whether the status blames the job's input and not the system.
bool IsInputError(const absl::Status& status);

// The same status with "`place`: " before its message.
absl::Status At(absl::string_view place, const absl::Status& status);

}  // namespace octet
