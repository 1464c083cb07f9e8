#include <dlfcn.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <sys/resource.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <map>

#include "absl/flags/reflection.h"
#include "absl/log/globals.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/log/vlog_is_on.h"
#include "embedding/host.h"
#include "support/temp_folder.h"

namespace {
std::atomic<int> mallopt_calls = 0;
}  // namespace

// Takes the place of the C library's, for every library in the process.
// NOLINTNEXTLINE(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" int mallopt(int /*parameter*/, int /*value*/) noexcept {
  ++mallopt_calls;
  return 1;
}

namespace feedline {
namespace {

// All that belongs to a program and not to its libraries, by name.
std::map<std::string, std::string> ProcessSettings() {
  std::map<std::string, std::string> settings;
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  for (int number = 1; number <= SIGRTMAX; ++number) {
    struct sigaction action{};
    if (sigaction(number, nullptr, &action) != 0) continue;
    settings[absl::StrCat("signal ", number)] = absl::StrCat(
        reinterpret_cast<uintptr_t>(action.sa_handler), " ", sigismember(&blocked, number));
  }
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  settings["open files"] = absl::StrCat(files.rlim_cur);
  settings["niceness"] = absl::StrCat(getpriority(PRIO_PROCESS, 0));
  settings["stderr threshold"] = absl::StrCat(static_cast<int>(absl::StderrThreshold()));
  settings["least log level"] = absl::StrCat(static_cast<int>(absl::MinLogLevel()));
  settings["log prefix"] = absl::StrCat(absl::ShouldPrependLogPrefix());
  settings["verbosity"] = absl::StrCat(VLOG_IS_ON(1), VLOG_IS_ON(2));
  settings["default health"] = absl::StrCat(grpc::DefaultHealthCheckServiceEnabled());
  return settings;
}

// Uses every kind of thread and port that a server has.
void ServeAnEpoch() {
  const TempFolder folder;
  const auto dispatcher = Started(
      NewDispatcherServer({.work_dir = folder.path(), .fault_tolerant_mode = true, .http_port = 0},
                          {.engine = Counting()}));
  const auto worker = Started(NewWorkerServer(
      {.dispatcher_address = dispatcher->BoundAddress(), .http_port = 0}, {.engine = Counting()}));
  EXPECT_EQ(Must(ReadNumbers(OpenCount(*dispatcher, 10, {.sharding = ShardingPolicy::kDynamic}))),
            NumbersBelow(10));
}

// A program whose settings are not the defaults, so that restoring those would show.
class ProcessTest : public testing::Test {
 protected:
  ProcessTest() {
    absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kWarning);
    absl::EnableLogPrefix(false);
    absl::SetGlobalVLogLevel(1);
    std::ignore = std::signal(SIGPIPE, [](int) {});
  }
  ~ProcessTest() override {
    absl::SetStderrThreshold(absl::LogSeverityAtLeast::kError);
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kInfo);
    absl::EnableLogPrefix(true);
    absl::SetGlobalVLogLevel(0);
    std::ignore = std::signal(SIGPIPE, SIG_DFL);
  }
};

TEST_F(ProcessTest, ServingChangesNoSignalOrLogSetting) {
  const auto before = ProcessSettings();
  ServeAnEpoch();
  EXPECT_EQ(ProcessSettings(), before);
}

TEST_F(ProcessTest, TheAllocatorIsLeftAlone) {
  ServeAnEpoch();
  EXPECT_EQ(mallopt_calls, 0);
  EXPECT_EQ(dlsym(RTLD_DEFAULT, "tc_malloc"), nullptr);
  // A library's call would have been counted.
  reinterpret_cast<int (*)(int, int)>(dlsym(RTLD_DEFAULT, "mallopt"))(0, 0);
  EXPECT_EQ(mallopt_calls.exchange(0), 1);
}

TEST_F(ProcessTest, NoFlagIsFeedlines) {
  ServeAnEpoch();
  for (const auto& [name, flag] : absl::GetAllFlags()) {
    // Those of the libraries that it links, which were built elsewhere.
    EXPECT_THAT(flag->Filename(), testing::ContainsRegex("src/core/|absl/|tensorflow/|xla/"))
        << name;
  }
}

TEST_F(ProcessTest, LogLinesGoToTheHostsSink) {
  struct Sink final : absl::LogSink {
    void Send(const absl::LogEntry& entry) override {
      if (absl::StrContains(entry.text_message(), "no such transfer server")) ++lines;
    }
    std::atomic<int> lines = 0;
  } sink;
  absl::AddLogSink(&sink);
  Must(NewWorkerServer({.dispatcher_address = "localhost:1", .data_transfer_protocol = "other"}));
  absl::RemoveLogSink(&sink);
  EXPECT_EQ(sink.lines, 1);
}

TEST_F(ProcessTest, GrpcsGlobalServicesStayOffFeedlinesOwnPort) {
  const DefaultHealthService health;
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  const TempFolder folder;
  const std::string token_file = folder.path() / "token";
  std::ofstream(token_file) << "sesame";
  const auto dispatcher = Started(NewDispatcherServer({.security = {.token_file = token_file}}));
  const int port = dispatcher->BoundPort();
  // gRPC's would ask for no token.
  for (const char* path :
       {kCheckHealth, "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"})
    EXPECT_TRUE(Fails(Caller{port}.Call(path), Code::kUnauthenticated)) << path;
  EXPECT_TRUE(IsOk(Caller{port, "sesame"}.Call(kCheckHealth)));
  EXPECT_TRUE(grpc::DefaultHealthCheckServiceEnabled());
}

#ifdef FEEDLINE_HAS_TENSORFLOW
TEST_F(ProcessTest, LoadingTensorFlowChangesNoSettingEither) {
  const auto before = ProcessSettings();
  EXPECT_TRUE(Fails(NewDefaultEngine()->LoadOpLibrary("/no/such/ops.so"), Code::kNotFound));
  EXPECT_NE(dlopen("libfeedline_tensorflow.so", RTLD_NOW | RTLD_NOLOAD), nullptr);
  EXPECT_EQ(ProcessSettings(), before);
  EXPECT_EQ(mallopt_calls, 0);
}
#else
TEST_F(ProcessTest, WhatNeedsTensorFlowSaysThatItIsMissing) {
  EXPECT_TRUE(Fails(NewDefaultEngine()->Build({}), Code::kFailedPrecondition, "TensorFlow engine"));
}
#endif

}  // namespace
}  // namespace feedline
