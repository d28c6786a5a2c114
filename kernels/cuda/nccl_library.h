#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <string>

#include "absl/status/statusor.h"

namespace octet::cuda {

// The few functions of libnccl.so.2 that we call. It is large and only jobs of several ranks need
// it, so it is loaded on demand. Their types are fixed for all of NCCL 2, and stating them here
// lets a machine without NCCL build a back end that uses it elsewhere.
struct NcclLibrary {
  using Comm = struct OpaqueComm*;
  using UniqueId = std::array<char, 128>;
  // ncclResult_t, where 0 is success, and ncclDataType_t.
  using Result = int;
  using Type = int;
  static constexpr Type kBytes = 0;

  // The first call loads it, for the life of the process.
  static const absl::StatusOr<NcclLibrary>& Get();

  // NCCL's words for a result, with the details that it logged.
  std::string Describe(Result result) const;

  std::string version;
  std::string path;

  Result (*get_version)(int* version);
  const char* (*get_error_string)(Result result);
  const char* (*get_last_error)(Comm comm);
  Result (*get_unique_id)(UniqueId* id);
  Result (*comm_init_rank)(Comm* comm, int size, UniqueId id, int rank);
  Result (*comm_get_async_error)(Comm comm, Result* error);
  Result (*all_gather)(const void* send, void* receive, size_t count, Type type, Comm comm,
                       cudaStream_t stream);
  Result (*send)(const void* send, size_t count, Type type, int peer, Comm comm,
                 cudaStream_t stream);
  Result (*recv)(void* receive, size_t count, Type type, int peer, Comm comm, cudaStream_t stream);
  Result (*group_start)();
  Result (*group_end)();
};

}  // namespace octet::cuda
