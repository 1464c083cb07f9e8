#include "cluster/cluster_json.h"

#include <nlohmann/json.hpp>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "reactor/macros.h"

namespace feedline {
namespace {

using Json = nlohmann::json;

absl::Status WrongType(std::string_view what, const Json& value, std::string_view wanted) {
  return absl::InvalidArgumentError(
      absl::StrCat(what, " is a JSON ", value.type_name(), ", but must be ", wanted, "."));
}

// Refuses a repeated key, of which the parser would silently keep the last.
absl::StatusOr<Json> ParseStrictly(std::string_view text) {
  std::vector<std::set<std::string>> keys;
  absl::Status status;
  const auto watch = [&](int /*depth*/, Json::parse_event_t event, const Json& value) {
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key && !keys.back().insert(value.get<std::string>()).second) {
      status.Update(absl::InvalidArgumentError(absl::StrCat(
          "The key ", QuoteInput(value.get<std::string>()), " appears twice. Keep one.")));
    }
    return true;
  };
  try {
    Json parsed = Json::parse(text, watch);
    FL_RETURN_IF_ERROR(status);
    return parsed;
  } catch (const Json::exception& error) {
    // Between the library's code for the error and its quotation, which can be the whole text.
    std::string_view fault = error.what();
    fault.remove_prefix(fault.find("] ") + 2);
    return absl::InvalidArgumentError(
        absl::StrCat("It is not JSON in UTF-8: ", fault.substr(0, fault.find("; last read")), "."));
  }
}

// Null if there is none.
const Json& Member(const Json& object, std::string_view name) {
  static const Json none;
  for (auto member = object.begin(); member != object.end(); ++member) {
    if (absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(member.key()), name)) return *member;
  }
  return none;
}

absl::StatusOr<ClusterSpec> ReadJobs(const Json& cluster) {
  std::vector<std::pair<std::string, std::vector<std::string>>> jobs;
  for (const auto& [name, list] : cluster.items()) {
    const std::string job = absl::StrCat("job ", QuoteInput(name));
    if (!list.is_array()) return WrongType("The " + job, list, "a list of addresses");
    std::vector<std::string>& addresses = jobs.emplace_back(name, 0).second;
    for (const Json& address : list) {
      if (!address.is_string()) {
        return WrongType(absl::StrCat("Task ", addresses.size(), " of the ", job), address,
                         R"("HOST:PORT")");
      }
      addresses.push_back(address.get<std::string>());
    }
  }
  return MakeClusterSpec(jobs);
}

absl::StatusOr<ClusterTaskId> ReadTask(const Json& task) {
  ClusterTaskId id;
  if (task.is_null()) return id;
  if (!task.is_object()) return WrongType("'task'", task, "an object with a type and an index");
  if (const Json& type = Member(task, "type"); !type.is_null()) {
    if (!type.is_string()) return WrongType("The task's type", type, "a job's name");
    id.job = type.get<std::string>();
  }
  const Json& index = Member(task, "index");
  if (index.is_null()) return id;
  if (index.is_structured()) return WrongType("The task's index", index, "a whole number");
  // TensorFlow takes "1" and 1.0 too, which is what templates tend to give.
  const std::string digits = index.is_string() ? index.get<std::string>() : index.dump();
  if (absl::SimpleAtoi(absl::StripSuffix(digits, ".0"), &id.index)) return id;
  return absl::InvalidArgumentError(
      absl::StrCat("The task's index is ", QuoteInput(digits), ", but must be a whole number."));
}

}  // namespace

absl::StatusOr<TfConfig> ParseTfConfig(std::string_view text) {
  FL_ASSIGN_OR_RETURN(const Json root, ParseStrictly(text));
  if (!root.is_object()) return WrongType("It", root, "an object that maps jobs to addresses");
  TfConfig config;
  const Json& cluster = Member(root, "cluster");
  if (!cluster.is_object()) {
    if (Member(root, "task").is_object())
      return WrongType("'cluster'", cluster, "an object that maps jobs to addresses");
    FL_ASSIGN_OR_RETURN(config.cluster, ReadJobs(root));
    return config;
  }
  if (const Json& layer = Member(root, "rpc_layer"); !layer.is_null() && layer != "grpc")
    return absl::InvalidArgumentError("Its rpc_layer is not 'grpc', the only one. Remove it.");
  FL_ASSIGN_OR_RETURN(config.cluster, ReadJobs(cluster));
  FL_ASSIGN_OR_RETURN(config.task, ReadTask(Member(root, "task")));
  return config;
}

std::string FormatClusterSpec(const ClusterSpec& spec, std::optional<int64_t> generation) {
  if (!generation.has_value()) return Json(spec).dump();
  return Json{{"cluster", spec}, {"generation", *generation}}.dump();
}

absl::StatusOr<std::string> FormatTfConfig(const ClusterSpec& spec, const ClusterTaskId& task,
                                           std::optional<int64_t> generation) {
  FL_ASSIGN_OR_RETURN(const ClusterTaskId found, FindTask(spec, task));
  if (IsFeedlineJob(found.job)) {
    return absl::InvalidArgumentError(
        absl::StrCat("The job '", found.job,
                     "' is Feedline's, and has no TF_CONFIG. Name one of TensorFlow's."));
  }
  Json config{{"cluster", TensorFlowJobs(spec)},
              {"task", {{"type", found.job}, {"index", found.index}}}};
  if (generation.has_value()) config["generation"] = *generation;
  return config.dump();
}

}  // namespace feedline
