#include "cluster/cluster_spec.h"

#include <algorithm>
#include <array>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "cluster/cluster_limits.h"
#include "reactor/macros.h"

namespace feedline {
namespace {

constexpr std::array<std::string_view, 6> kStandardJobs = {
    kDispatcherJob, kDataWorkerJob, "chief", "evaluator", "ps", "worker"};

template <typename... Parts>
absl::Status BadSpec(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

bool IsName(std::string_view text, std::string_view punctuation) {
  return text.size() <= limits::kClusterNameBytes && std::ranges::all_of(text, [=](char c) {
           return absl::ascii_isalnum(c) || absl::StrContains(punctuation, c);
         });
}

template <typename Jobs>
auto FindIgnoringCase(const Jobs& jobs, std::string_view name) {
  return std::ranges::find_if(
      jobs, [name](const auto& job) { return absl::EqualsIgnoreCase(job.first, name); });
}

// Returns the name under which a job of `size` tasks may join `jobs`.
template <typename Jobs>
absl::StatusOr<std::string> AdmitJob(const Jobs& jobs, std::string_view text, int64_t size) {
  FL_ASSIGN_OR_RETURN(std::string name, ParseJobName(text));
  if (FindIgnoringCase(jobs, name) != jobs.end())
    return BadSpec("The job '", name, "' appears twice. Give all its tasks in one place.");
  if (jobs.size() >= limits::kClusterJobs)
    return BadSpec("The job '", name, "' is past the limit of ", limits::kClusterJobs, " jobs.");
  if (size < 1 || size > limits::kClusterJobTasks) {
    return BadSpec("The job '", name, "' has ", size, " tasks. Give it from 1 to ",
                   limits::kClusterJobTasks, ", or leave it out.");
  }
  return name;
}

}  // namespace

std::string ClusterTaskId::ToString() const { return absl::StrCat(job, " ", index); }

std::string QuoteInput(std::string_view text) {
  constexpr size_t kShown = 100;
  return absl::StrCat("'", absl::CHexEscape(text.substr(0, kShown)),
                      text.size() > kShown ? "...'" : "'");
}

absl::StatusOr<std::string> ParseJobName(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  // TensorFlow's rule for the job in a device's name.
  if (text.empty() || !absl::ascii_isalpha(text.front()) || !IsName(text, "_")) {
    return BadSpec(QuoteInput(text), " cannot name a job. Use a letter and then letters, digits ",
                   "and underscores, up to ", limits::kClusterNameBytes, " in all.");
  }
  std::string lower = absl::AsciiStrToLower(text);
  return std::ranges::count(kStandardJobs, lower) > 0 ? lower : std::string(text);
}

absl::StatusOr<ClusterTaskId> CheckTaskId(const ClusterTaskId& task) {
  FL_ASSIGN_OR_RETURN(std::string job, ParseJobName(task.job));
  if (task.index < 0 || task.index >= limits::kClusterJobTasks) {
    return BadSpec("The task index in job '", job, "' is ", task.index, ", but must be from 0 to ",
                   limits::kClusterJobTasks - 1, ".");
  }
  return ClusterTaskId{std::move(job), task.index};
}

absl::StatusOr<HostPort> ParseTaskAddress(const ClusterTaskId& task, std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  const auto refuse = [&](std::string_view fault) {
    return BadSpec("The address of ", task.ToString(), " is ", QuoteInput(text), ", but ", fault,
                   ". Write it as HOST:PORT.");
  };
  const std::string lower = absl::AsciiStrToLower(text);
  const std::string_view bare = absl::StripPrefix(lower, "grpc://");
  if (bare.size() > 2 * limits::kClusterNameBytes ||
      !std::ranges::all_of(bare, absl::ascii_isprint))
    return refuse("that is no address");
  absl::StatusOr<HostPort> address = HostPort::Parse(bare);
  if (!address.ok()) return refuse(address.status().message());
  if (!IsName(address->host, ".-_:")) return refuse("that is no host's name");
  if (IsWildcard(address->host)) return refuse("other tasks cannot dial a wildcard");
  return address;
}

absl::StatusOr<JobSizes> CheckJobSizes(const std::vector<std::pair<std::string, int64_t>>& sizes) {
  JobSizes checked;
  const bool any = std::ranges::any_of(sizes, [](const auto& job) { return job.second != 0; });
  for (const auto& [text, size] : sizes) {
    if (size == 0 && any) continue;
    FL_ASSIGN_OR_RETURN(std::string name, AdmitJob(checked, text, size));
    checked.emplace(std::move(name), size);
  }
  return checked;
}

absl::StatusOr<ClusterSpec> MakeClusterSpec(
    const std::vector<std::pair<std::string, std::vector<std::string>>>& jobs) {
  if (jobs.empty()) return BadSpec("The cluster has no jobs. List each with its addresses.");
  ClusterSpec spec;
  absl::flat_hash_map<std::string, ClusterTaskId> holders;
  const bool any = std::ranges::any_of(jobs, [](const auto& job) { return !job.second.empty(); });
  for (const auto& [name, texts] : jobs) {
    if (texts.empty() && any) continue;
    FL_ASSIGN_OR_RETURN(const std::string job, AdmitJob(spec, name, std::ssize(texts)));
    if (job == kDispatcherJob && texts.size() > 1)
      return BadSpec("The job 'dispatcher' has ", texts.size(), " addresses. Give it one.");
    std::vector<std::string>& addresses = spec[job];
    for (const std::string& text : texts) {
      const ClusterTaskId task{job, std::ssize(addresses)};
      FL_ASSIGN_OR_RETURN(const HostPort address, ParseTaskAddress(task, text));
      addresses.push_back(address.ToString());
      if (const auto [holder, fresh] = holders.emplace(addresses.back(), task); !fresh) {
        return BadSpec("The address ", addresses.back(), " is given to both ",
                       holder->second.ToString(), " and ", task.ToString(),
                       ". Give each task its own.");
      }
    }
  }
  return spec;
}

absl::StatusOr<ClusterSpec> ParseTfJobs(std::string_view text) {
  std::vector<std::pair<std::string, std::vector<std::string>>> jobs;
  for (const std::string_view entry : absl::StrSplit(text, ',')) {
    const std::vector<std::string_view> parts = absl::StrSplit(entry, '|');
    if (parts.size() != 2) {
      return BadSpec("Entry ", jobs.size() + 1, " is ", QuoteInput(entry),
                     ", but must be JOB|HOST:PORT. Put ',' between jobs, and ';' between a job's "
                     "addresses.");
    }
    jobs.emplace_back(parts[0], absl::StrSplit(parts[1], ';'));
  }
  return MakeClusterSpec(jobs);
}

absl::StatusOr<ClusterTaskId> FindTask(const ClusterSpec& spec, const ClusterTaskId& task) {
  const std::string_view wanted = absl::StripAsciiWhitespace(task.job);
  // The rendezvous can hold two names that differ only in case.
  const auto job = spec.contains(wanted) ? spec.find(wanted) : FindIgnoringCase(spec, wanted);
  if (job == spec.end()) {
    const auto name = [](std::string* text, const auto& entry) { *text += entry.first; };
    return BadSpec("The cluster has no job ", QuoteInput(task.job),
                   ". Its jobs are: ", spec.empty() ? "none" : absl::StrJoin(spec, ", ", name),
                   ".");
  }
  if (task.index < 0 || task.index >= std::ssize(job->second)) {
    return BadSpec("The job '", job->first, "' has no task ", task.index,
                   ". Choose an index from 0 to ", job->second.size() - 1, ".");
  }
  return ClusterTaskId{job->first, task.index};
}

bool IsFeedlineJob(std::string_view job) { return job == kDispatcherJob || job == kDataWorkerJob; }

ClusterSpec TensorFlowJobs(ClusterSpec spec) {
  std::erase_if(spec, [](const auto& job) { return IsFeedlineJob(job.first); });
  return spec;
}

}  // namespace feedline
