#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "cluster/cluster_client.h"
#include "cluster/cluster_json.h"
#include "python/bindings.h"

namespace feedline::python {
namespace {

// The address as any trainer can dial it, and with the cluster's id.
std::pair<std::string, std::string> WaitForDispatcher(const std::string& address_file,
                                                      const Security& security, double timeout) {
  const RendezvousOptions options{"", address_file, security, absl::Seconds(timeout)};
  const HostPort address =
      OrRaise(Await([=](const std::stop_token& stop) { return AwaitDispatcher(options, stop); }));
  return {HostPort{address.host, address.port}.ToString(), address.ToString()};
}

std::string RegisterTask(const std::string& dispatcher, const Security& security, double timeout,
                         const std::string& job, int64_t index, const std::string& address) {
  const RendezvousOptions options{dispatcher, "", security, absl::Seconds(timeout)};
  return OrRaise(Await([=](const std::stop_token& stop) {
    return RegisterClusterTask(options, {job, index}, address, stop);
  }));
}

std::pair<ClusterSpec, int64_t> GetClusterSpec(
    const std::string& dispatcher, const Security& security, double timeout,
    const std::vector<std::pair<std::string, int64_t>>& expected, int64_t min_generation) {
  const RendezvousOptions options{dispatcher, "", security, absl::Seconds(timeout)};
  ClusterView view = OrRaise(Await([=](const std::stop_token& stop) {
    return AwaitClusterSpec(options, expected, min_generation, stop);
  }));
  return {std::move(view.spec), view.generation};
}

}  // namespace

void BindCluster(nb::module_& module) {
  module.def("wait_for_dispatcher", WaitForDispatcher);
  module.def("register_task", RegisterTask);
  module.def("cluster_spec", GetClusterSpec);
  module.def("tf_config", [](const ClusterSpec& spec, const std::string& job, int64_t index) {
    return OrRaise(FormatTfConfig(spec, {job, index}));
  });
}

}  // namespace feedline::python
