#include <algorithm>
#include <iostream>

#include "client/commands.h"
#include "client/compare/comparison.h"
#include "client/connect.h"

namespace octet::client {
namespace {

constexpr int kChartColumns = 80;

// An id is hexadecimal, so anything else was meant as a path.
bool IsFolder(const std::string& operand) {
  std::error_code ignored;
  return std::filesystem::is_directory(operand, ignored) ||
         operand.find_first_not_of("0123456789abcdef") != std::string::npos;
}

}  // namespace

absl::StatusOr<ExitStatus> Compare(const Arguments& arguments) {
  Console console;
  std::optional<Cluster> cluster;
  std::vector<TrainingRun> runs;
  for (const std::string& operand : arguments.runs) {
    if (IsFolder(operand)) {
      OCTET_ASSIGN_OR_RETURN(std::vector<TrainingRun> found, ReadRuns(operand));
      std::ranges::move(found, std::back_inserter(runs));
      continue;
    }
    if (!cluster) {
      OCTET_ASSIGN_OR_RETURN(cluster, Connect(arguments, console));
    }
    OCTET_ASSIGN_OR_RETURN(runs.emplace_back(), FetchRun(*cluster, operand));
  }
  if (arguments.json) {
    std::cout << ComparisonJson(std::move(runs));
  } else {
    std::cout << RenderComparison(std::move(runs), kChartColumns, Style::OfStandardOutput());
  }
  return ExitStatus::kDone;
}

}  // namespace octet::client
