#include "services/admin/health.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "reactor/rpc/method_table.h"
#include "reactor/rpc/served_method.h"
#include "services/admin/methods.h"

namespace feedline {

Health::Health(Service& service, EventLoop& loop, std::function<absl::Status()> readiness)
    : service_(service), loop_(loop), readiness_(std::move(readiness)) {
  service.Handle(methods::kCheckHealth, [this](wire::HealthCheckRequest request, auto call) {
    loop_.Post([this, request = std::move(request), call = std::move(call)]() mutable {
      wire::HealthCheckResponse response;
      response.set_status(Check(request.service()));
      if (response.status() != wire::HealthCheckResponse::SERVICE_UNKNOWN) {
        std::move(call).Finish(response);
        return;
      }
      std::move(call).Fail(absl::NotFoundError(absl::StrCat(
          "There is no service '", request.service(), "'. Ask for '' or for 'ready'.")));
    });
  });
  service.Handle(methods::kWatchHealth, [this](const wire::HealthCheckRequest& request, auto call) {
    loop_.Post([this, watch = Watch{std::move(call), request.service()}] { BeginWatch(watch); });
  });
}

void Health::Close() {
  closed_ = true;
  for (Watch& watch : std::exchange(watches_, {}))
    watch.call.End(absl::UnavailableError("The server is shutting down."));
}

Health::Answer Health::Check(const std::string& name) const {
  const std::string prefix = absl::StrCat("/", name, "/");
  const auto is_its_own = [&prefix](const ServedMethod& method) {
    return std::string_view(method.path).starts_with(prefix);
  };
  if (!name.empty() && name != "ready" &&
      std::ranges::none_of(MethodTable::Of(service_).served(), is_its_own))
    return wire::HealthCheckResponse::SERVICE_UNKNOWN;
  return !closed_ && (name.empty() || readiness_().ok()) ? wire::HealthCheckResponse::SERVING
                                                         : wire::HealthCheckResponse::NOT_SERVING;
}

void Health::BeginWatch(Watch watch) {
  if (closed_) return;
  Tell(watches_.emplace_back(std::move(watch)));
  if (!polling_) Poll();
}

void Health::Tell(Watch& watch) const {
  wire::HealthCheckResponse response;
  response.set_status(Check(watch.service));
  if (std::exchange(watch.told, response.status()) != response.status()) watch.call.Write(response);
}

void Health::Poll() {
  watches_.remove_if([](const Watch& watch) { return watch.call.ended(); });
  for (Watch& watch : watches_) Tell(watch);
  polling_ = !watches_.empty();
  if (polling_) loop_.PostAfter(kWatchInterval, [this] { Poll(); });
}

}  // namespace feedline
