// The process-wide settings live here, since the libraries must leave them to their host.

#include <pthread.h>
#include <sys/resource.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <stop_token>
#include <thread>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "cli/commands.h"
#include "cli/idle_memory.h"

namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

std::atomic<int> status_on_second_signal = kFailed;

// Call it before any thread starts, so that all of them inherit the mask.
std::stop_token StopOnSignal() {
  // A closed pipe or a file at its size limit is an error to handle, and no reason to die.
  for (const int ignored : {SIGPIPE, SIGXFSZ}) std::ignore = std::signal(ignored, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  const std::stop_source stop;
  std::thread([signals, stop] {
    int received = 0;
    sigwait(&signals, &received);
    // Stopping takes a moment, and a second signal must not have to wait for it.
    std::thread([stop] { stop.request_stop(); }).detach();
    sigwait(&signals, &received);
    std::_Exit(status_on_second_signal);
  }).detach();
  return stop.get_token();
}

// Each trainer is a connection, and the usual soft limit is 1,024.
void AllowManyConnections() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

[[noreturn]] void Exit(const absl::Status& status, int code_on_error) {
  if (!status.ok()) std::cerr << "feedline: " << status.message() << '\n';
  std::cout.flush();
  // A stuck pipeline may still be running in TensorFlow, whose static objects must then stay.
  std::_Exit(status.ok() ? EXIT_SUCCESS : code_on_error);
}

}  // namespace

int main(int argc, char** argv) {
  const std::stop_token stop = StopOnSignal();
  const absl::StatusOr<feedline::Command> command = feedline::ParseCommandLine(argc, argv);
  if (!command.ok()) Exit(command.status(), kBadUsage);

  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfo);
  AllowManyConnections();
  if (command->runs_until_signalled) {
    status_on_second_signal = EXIT_SUCCESS;
    feedline::ReturnIdleMemoryFromNowOn();
  }
  const absl::Status status = command->run(stop);
  Exit(command->runs_until_signalled && stop.stop_requested() ? absl::OkStatus() : status, kFailed);
}
