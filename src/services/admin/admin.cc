#include "services/admin/admin.h"

#include <chrono>
#include <future>
#include <utility>

#include "absl/time/clock.h"
#include "reactor/macros.h"
#include "reactor/rpc/codec.h"
#include "reactor/rpc/method_table.h"
#include "services/admin/methods.h"
#include "services/admin/metrics.h"
#include "services/admin/page_files.h"
#include "services/admin/reflection.h"
#include "services/admin/status_text.h"
#include "services/common/text.h"

namespace feedline {
namespace {

constexpr absl::Duration kProbeInterval = absl::Milliseconds(250);
constexpr std::chrono::seconds kHttpPatience(3);
constexpr size_t kProblemBytes = 1000;
constexpr const char* kScriptType = "text/javascript; charset=utf-8";

// For an HTTP thread. `ask` gets a function that takes the answer.
template <typename Answer, typename Ask>
absl::StatusOr<Answer> AwaitAnswer(const Ask& ask) {
  const auto promise = std::make_shared<std::promise<Answer>>();
  std::future<Answer> answer = promise->get_future();
  ask([promise](const Answer& given) { promise->set_value(given); });
  if (answer.wait_for(kHttpPatience) == std::future_status::ready) return answer.get();
  return absl::UnavailableError("The server's event loop does not answer. It may be overloaded.");
}

}  // namespace

Admin::Admin(Service& service, const std::shared_ptr<LoopGroup>& loops, BlockingPool& pool,
             Host host)
    : service_(service),
      loops_(loops),
      pool_(pool),
      host_(std::move(host)),
      started_(loops->control().Now()),
      source_(loops, pool, [this] { return TakeSurvey(); }),
      health_(service, loops->control(), host_.readiness) {
  if (host_.http_port.has_value()) MethodTable::Of(service).MeasureCalls();
  AddReflection(service);
  service.Handle(methods::kGetStatus, [this](const wire::Empty&, auto call) {
    GetStatus(/*watched=*/true,
              [call = std::move(call)](const StatusSource::Status& status) mutable {
                std::move(call).Finish(*status);
              });
  });
}

absl::Status Admin::Start(const std::string& address) {
  loops_->control().Post([this, address] { address_ = address; });
  if (!host_.http_port.has_value()) return absl::OkStatus();
  FL_ASSIGN_OR_RETURN(const HostPort main_port, HostPort::Parse(address));
  MutexLock lock(mutex_);
  FL_ASSIGN_OR_RETURN(http_, HttpServer::Start({main_port.host, *host_.http_port},
                                               MethodTable::Of(service_).gate(), MakeRoutes()));
  http_url_ = http_->url();
  loops_->control().Post([this] {
    source_.KeepHistory();
    ProbeLoops();
  });
  return absl::OkStatus();
}

std::string Admin::http_url() const {
  MutexLock lock(mutex_);
  return http_url_;
}

void Admin::Summarize(absl::AnyInvocable<void(std::string) &&> done) {
  GetStatus(/*watched=*/true, [done = std::move(done)](const StatusSource::Status& status) mutable {
    std::move(done)(StatusAsText(*status));
  });
}

void Admin::Close() {
  loops_->control().RunAndWait([this] { health_.Close(); });
  MutexLock lock(mutex_);
  http_.reset();
}

Survey Admin::TakeSurvey() {
  Survey survey = host_.survey(std::exchange(watched_, false));
  survey.status.set_address(address_);
  // A dispatcher has dated the status by the clock of its history, so that the ages come out right.
  if (survey.status.unix_time() == 0)
    survey.status.set_unix_time(absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()));
  survey.status.set_uptime_seconds(absl::ToDoubleSeconds(loops_->control().Now() - started_));
  survey.status.set_problem(Printable(host_.readiness().message(), kProblemBytes));
  return survey;
}

void Admin::GetStatus(bool watched, StatusSource::Receiver receiver) {
  loops_->control().Post([this, watched, receiver = std::move(receiver)]() mutable {
    watched_ = watched_ || watched;
    source_.Get(std::move(receiver));
  });
}

HttpServer::Routes Admin::MakeRoutes() {
  using Body = absl::StatusOr<std::string>;
  const auto await_status = [this](bool watched) {
    return AwaitAnswer<StatusSource::Status>(
        [&](const auto& answer) { GetStatus(watched, answer); });
  };
  const auto probe = [this](const std::function<absl::Status()>& check) {
    return HttpServer::Route{
        "text/plain; charset=utf-8", [this, check]() -> Body {
          FL_ASSIGN_OR_RETURN(
              const std::string problem, AwaitAnswer<std::string>([&](const auto& answer) {
                loops_->control().Post([answer, check] { answer(std::string(check().message())); });
              }));
          if (!problem.empty()) return absl::UnavailableError(problem);
          return "ok\n";
        }};
  };
  const auto file = [](const char* type, const char* text) {
    return HttpServer::Route{type, [text] { return text; }};
  };
  HttpServer::Routes routes = {
      {"/", file("text/html; charset=utf-8", admin_page::kHtml)},
      {"/page.css", file("text/css; charset=utf-8", admin_page::kCss)},
      {"/page.js", file(kScriptType, admin_page::kScript)},
      {"/healthz", probe(absl::OkStatus)},
      {"/readyz", probe(host_.readiness)},
      {"/status.json",
       {"application/json",
        [await_status]() -> Body {
          FL_ASSIGN_OR_RETURN(const auto status, await_status(/*watched=*/true));
          return ToJson(*status, /*indented=*/false);
        }}},
      {"/metrics", {"text/plain; version=0.0.4; charset=utf-8", [this, await_status]() -> Body {
                      FL_ASSIGN_OR_RETURN(const auto status, await_status(/*watched=*/false));
                      return FormatMetrics(*status, service_, loop_lag_, pool_, host_.work.get());
                    }}}};
  for (const auto& [path, text] : admin_page::kModules) routes[path] = file(kScriptType, text);
  return routes;
}

void Admin::ProbeLoops() {
  const absl::Time due = loops_->control().Now() + kProbeInterval;
  // The control loop may be late for the timer itself, and that counts against it alone.
  loops_->control().PostAfter(kProbeInterval, [this, due] {
    const absl::Time now = loops_->control().Now();
    loop_lag_.Add(now - due);
    for (size_t i = 1; i < loops_->size(); ++i) {
      EventLoop& loop = loops_->For(static_cast<int64_t>(i));
      loop.Post([this, &loop, now] { loop_lag_.Add(loop.Now() - now); });
    }
    ProbeLoops();
  });
}

}  // namespace feedline
