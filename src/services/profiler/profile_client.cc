#include "services/profiler/profile_client.h"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <future>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "feedline/rpc_client.h"
#include "reactor/access/credentials.h"
#include "reactor/macros.h"
#include "reactor/net/address.h"
#include "services/profiler/perfetto_trace.h"
#include "services/profiler/xspace.h"

namespace feedline {
namespace {

using ProfileReply = absl::StatusOr<wire::ProfileResponse>;

// For a server to put its trace together and send it.
constexpr absl::Duration kProfilePatience = absl::Minutes(1);
// A server that leaves the first Terminate unanswered for this long is given up.
constexpr absl::Duration kTerminatePatience = absl::Seconds(5);

struct PendingProfile {
  Channel channel;
  std::future<ProfileReply> reply;
  std::stop_source give_up;
};

// Named as TensorFlow's client names them, but never an earlier run's.
absl::StatusOr<std::filesystem::path> CreateRunFolder(const std::string& logdir) {
  std::error_code error;
  const std::filesystem::path runs =
      std::filesystem::absolute(std::filesystem::path(logdir) / "plugins/profile", error);
  const std::string time =
      absl::FormatTime("%Y_%m_%d_%H_%M_%S", absl::Now(), absl::LocalTimeZone());
  for (int attempt = 1; !error; ++attempt) {
    std::filesystem::path run = runs / (attempt == 1 ? time : absl::StrCat(time, "_", attempt));
    if (std::filesystem::create_directories(run, error)) return run;
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "Cannot create a folder in '", logdir, "': ", error.message(), ". Choose another --logdir."));
}

absl::Status WriteTraceFile(const std::filesystem::path& path,
                            absl::FunctionRef<void(std::ostream&)> write) {
  std::ofstream file(path, std::ios::binary);
  write(file);
  file.close();
  if (file.good()) return absl::OkStatus();
  const absl::Status failure = absl::ErrnoToStatus(errno, "Cannot write " + path.string());
  std::error_code ignored;
  std::filesystem::remove(path, ignored);
  return failure;
}

std::vector<ProfileReply> AskForProfiles(const ProfileOrder& order,
                                         const std::vector<std::string>& addresses,
                                         const Credentials& credentials,
                                         const std::filesystem::path& run,
                                         const std::stop_token& stop) {
  wire::ProfileRequest request;
  request.set_repository_root(run.parent_path().string());
  request.set_session_id(run.filename().string());
  request.mutable_opts()->set_version(1);
  request.mutable_opts()->set_host_tracer_level(order.tracer_level);
  request.mutable_opts()->set_duration_ms(absl::ToInt64Milliseconds(order.duration));
  wire::TerminateRequest terminate;
  terminate.set_session_id(request.session_id());

  EventLoop loop("fl-profile");
  RpcClient client(loop);
  std::vector<PendingProfile> pending;
  for (const std::string& address : addresses) {
    std::packaged_task<ProfileReply(ProfileReply)> done(std::identity{});
    pending.push_back({credentials.Connect(address), done.get_future(), {}});
    request.set_host_name(address);
    client.Send(pending.back().channel, methods::kProfile, request,
                {.attempt_timeout = order.duration + kProfilePatience,
                 .cancel = pending.back().give_up.get_token()},
                std::move(done));
  }
  const auto ready = [](const auto& call, int milliseconds) {
    return call.reply.wait_for(std::chrono::milliseconds(milliseconds)) ==
           std::future_status::ready;
  };
  bool first_round = true;
  for (const auto& awaited : pending) {
    while (!ready(awaited, 100)) {
      if (!stop.stop_requested()) continue;
      // Repeated, since it may overtake the Profile call.
      for (const auto& call : pending) {
        if (ready(call, 0)) continue;
        client.Send(call.channel, methods::kTerminate, terminate,
                    {.attempt_timeout = kTerminatePatience},
                    [first_round, give_up = call.give_up](const auto& reply) mutable {
                      if (first_round && !reply.ok()) give_up.request_stop();
                    });
      }
      first_round = false;
    }
  }
  std::vector<ProfileReply> replies;
  replies.reserve(pending.size());
  for (auto& call : pending) replies.push_back(call.reply.get());
  return replies;
}

absl::Status ExplainProfileFailure(const absl::Status& status, const Credentials& credentials) {
  if (absl::IsUnimplemented(status)) return {status.code(), "It has no profiler service."};
  if (absl::IsCancelled(status))
    return {status.code(), "It gave no trace. It may be frozen, or have stopped."};
  if (!absl::IsUnavailable(status)) return status;
  return {status.code(), absl::StrCat("No answer (", status.message(), "). Check the address; ",
                                      credentials.MismatchHint(), ".")};
}

// Leaves the server's XSpace in `file`, and returns it.
absl::StatusOr<wire::XSpace> KeepXSpace(const wire::ProfileResponse& reply,
                                        const std::filesystem::path& file) {
  if (reply.empty_trace()) {
    return absl::NotFoundError(
        "Nothing happened there during the capture. Profile it while a trainer reads.");
  }
  const auto tool = std::ranges::find(reply.tool_data(), methods::kXSpaceTool,
                                      &wire::ProfileResponse::ToolData::name);
  if (tool != reply.tool_data().end()) {
    FL_RETURN_IF_ERROR(WriteTraceFile(file, [&](std::ostream& out) { out << tool->data(); }));
  }
  std::ifstream saved(file, std::ios::binary);
  if (!saved.is_open()) {
    return absl::NotFoundError(absl::StrCat(
        "The reply holds no trace. TensorFlow's own servers write it on their machine, as ",
        file.string(), ". Fetch it from there, or choose a --logdir that both machines share."));
  }
  wire::XSpace space;
  if (space.ParseFromIstream(&saved)) return space;
  return absl::DataLossError(absl::StrCat("Its trace, ", file.string(), ", is not an XSpace."));
}

// Servers of one process give the same trace.
bool SameTrace(const ProfileReply& one, const wire::ProfileResponse& other) {
  return one.ok() && !one->empty_trace() && !one->tool_data().empty() &&
         !other.tool_data().empty() && one->tool_data(0).data() == other.tool_data(0).data();
}

}  // namespace

absl::Status SaveProfile(const ProfileOrder& order, const std::stop_token& stop,
                         const std::function<void(std::string_view)>& tell) {
  std::vector<std::string> addresses;
  for (const std::string& text : order.addresses) {
    FL_ASSIGN_OR_RETURN(const HostPort address, ParseServiceAddress("The address", text));
    if (std::ranges::count(addresses, address.ToString()) == 0) {
      addresses.push_back(address.ToString());
    }
  }
  FL_ASSIGN_OR_RETURN(const Credentials credentials,
                      Credentials::Load(order.security, Credentials::Role::kClient));
  FL_ASSIGN_OR_RETURN(const std::filesystem::path run, CreateRunFolder(order.logdir));
  tell(absl::StrCat("Recording for ", absl::FormatDuration(order.duration),
                    ". Ctrl-C ends it early."));
  const std::vector<ProfileReply> replies =
      AskForProfiles(order, addresses, credentials, run, stop);

  std::vector<ProcessTrace> traces;
  std::vector<std::string> failures;
  for (size_t i = 0; i < addresses.size(); ++i) {
    const std::string& address = addresses[i];
    absl::StatusOr<wire::XSpace> space;
    if (replies[i].ok()) {
      size_t twin = 0;
      while (twin < i && !SameTrace(replies[twin], *replies[i])) ++twin;
      if (twin < i) {
        tell(absl::StrCat(address, ": in the same process as ", addresses[twin]));
        continue;
      }
      const std::string host = absl::StrReplaceAll(address, {{":", "_"}, {"/", "_"}});
      space = KeepXSpace(*replies[i], run / absl::StrCat(host, ".", methods::kXSpaceTool));
    } else {
      space = ExplainProfileFailure(replies[i].status(), credentials);
    }
    if (!space.ok()) {
      failures.push_back(absl::StrCat(address, ": ", space.status().message()));
      continue;
    }
    tell(absl::StrCat(address, ": ", CountEvents(*space), " events"));
    for (const std::string& warning : space->warnings()) tell(absl::StrCat(address, ": ", warning));
    traces.push_back({address, *std::move(space)});
  }

  if (traces.empty()) {
    // Only if it is empty.
    std::error_code ignored;
    std::filesystem::remove(run, ignored);
  } else {
    const std::filesystem::path file = run / "perfetto_trace.json";
    FL_RETURN_IF_ERROR(
        WriteTraceFile(file, [&](std::ostream& out) { WritePerfettoTrace(traces, out); }));
    tell(absl::StrCat("For XProf or TensorBoard, the logdir is ", order.logdir));
    tell(absl::StrCat("For https://ui.perfetto.dev, open ", file.string()));
  }
  return failures.empty() ? absl::OkStatus() : absl::UnknownError(absl::StrJoin(failures, "\n"));
}

}  // namespace feedline
