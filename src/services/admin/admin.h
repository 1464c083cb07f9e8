#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/any_invocable.h"
#include "feedline/mutex.h"
#include "feedline/service.h"
#include "reactor/trace/histogram.h"
#include "services/admin/activity.h"
#include "services/admin/health.h"
#include "services/admin/http_server.h"
#include "services/admin/status_source.h"

namespace feedline {

// Serves everything that lets operators look into a server: the status, health and reflection on
// the main port, and the HTTP port. Thread-safe. It must outlive the last callback of the loops.
class Admin {
 public:
  struct Host {
    std::optional<int> http_port;
    // These two run on the control loop. `watched` says that a person is looking, so that fresher
    // figures are worth their cost.
    std::function<absl::Status()> readiness;
    std::function<Survey(bool watched)> survey;
    // Null on a dispatcher.
    std::shared_ptr<const WorkTotals> work;
  };

  // Adds its methods to `service`.
  Admin(Service& service, const std::shared_ptr<LoopGroup>& loops, BlockingPool& pool, Host host);

  // Call it once the main port is bound, at `address`.
  absl::Status Start(const std::string& address);

  // As Server::HttpUrl.
  std::string http_url() const;

  // Gives `done` the status as text, on the pool.
  void Summarize(absl::AnyInvocable<void(std::string) &&> done);

  // Closes the HTTP port, and ends the health watches. Call it while the loops and the pool run.
  void Close();

 private:
  Survey TakeSurvey();
  void GetStatus(bool watched, StatusSource::Receiver receiver);
  HttpServer::Routes MakeRoutes();
  void ProbeLoops();

  const Service& service_;
  const std::shared_ptr<LoopGroup> loops_;
  const BlockingPool& pool_;
  const Host host_;
  const absl::Time started_;
  DurationHistogram loop_lag_;

  // These belong to the control loop.
  std::string address_;
  bool watched_ = false;
  StatusSource source_;
  Health health_;

  mutable Mutex mutex_;
  std::unique_ptr<HttpServer> http_ ABSL_GUARDED_BY(mutex_);
  std::string http_url_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace feedline
