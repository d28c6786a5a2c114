#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "common/status.h"

struct sqlite3;
struct sqlite3_stmt;

namespace octet::server {

// One SQLite connection, for one thread at a time. Its errors name the file.
class Database {
 public:
  struct Blob {
    std::string bytes;
  };
  using Value = std::variant<int64_t, std::string_view, Blob>;

  // Valid until the RowFn returns.
  class Row {
   public:
    explicit Row(sqlite3_stmt* statement) : statement_(statement) {}
    int64_t Integer(int column) const;
    // Of a text or a blob.
    std::string_view Bytes(int column) const;

   private:
    sqlite3_stmt* statement_;
  };
  using RowFn = std::function<absl::Status(const Row&)>;

  // Creates the file if it is missing.
  static absl::StatusOr<Database> Open(const std::filesystem::path& path);

  // Runs one statement, with `values` in place of its question marks.
  absl::Status Run(const char* sql, std::initializer_list<Value> values = {},
                   const RowFn& on_row = nullptr);
  absl::Status RunScript(const char* sql);
  // Commits what `work` did, or on any failure none of it.
  absl::Status Transact(const std::function<absl::Status()>& work);

  const std::filesystem::path& path() const { return path_; }

 private:
  struct Closer {
    void operator()(sqlite3* connection) const;
  };

  absl::Status Check(int code) const;

  std::filesystem::path path_;
  std::unique_ptr<sqlite3, Closer> connection_;
};

}  // namespace octet::server
