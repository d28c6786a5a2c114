#include "client/job_json.h"

#include <nlohmann/json.hpp>

#include "common/spec/json.h"

namespace octet::client {
namespace {

using Json = nlohmann::ordered_json;

Json FromJob(const v1::Job& job) {
  Json json = Json::parse(ToJson(job, JsonLayout::kOneLine));
  if (job.has_failure()) {
    Json code = json["failure"]["code"];
    json["error_code"] = std::move(code);
  }
  return json;
}

}  // namespace

std::string JobJson(const v1::Job& job) { return FromJob(job).dump(2) + "\n"; }

std::string JobsJson(const v1::ListJobsResponse& list) {
  Json json;
  json["jobs"] = Json::array();
  for (const v1::Job& job : list.jobs()) json["jobs"].push_back(FromJob(job));
  return json.dump(2) + "\n";
}

std::string UpdateJson(const v1::WatchJobResponse& update) {
  Json json = FromJob(update.job());
  json["steps"] = Json::array();
  for (const v1::StepReport& step : update.steps()) {
    json["steps"].push_back(Json::parse(ToJson(step, JsonLayout::kOneLine)));
  }
  return json.dump() + "\n";
}

}  // namespace octet::client
