#include <nanobind/stl/string.h>

#include <string>

#include "client/snapshot_client.h"
#include "python/bindings.h"

namespace feedline::python {
namespace {

using PythonSaver = ProcessBound<SnapshotClient>;

void ConnectSaver(PythonSaver* self, const std::string& address, const Security& security,
                  double timeout) {
  new (self)
      PythonSaver(OrRaise(SnapshotClient::Connect(address, security, absl::Seconds(timeout))));
}

void BeginSnapshot(const PythonSaver& self, const nb::bytes& graph, const std::string& path,
                   const nb::bytes& element_spec, const std::string& compression, bool resume) {
  SnapshotClient::Order order{std::string(graph.c_str(), graph.size()), path,
                              std::string(element_spec.c_str(), element_spec.size()), compression,
                              resume};
  OrRaise(
      Await([client = self.get(), order = std::move(order)](const std::stop_token& cancel) mutable {
        return client->Begin(std::move(order), cancel);
      }));
}

nb::tuple DescribeSnapshot(const PythonSaver& self, const std::string& path) {
  const SnapshotClient::Progress now =
      OrRaise(Await([client = self.get(), path](const std::stop_token& cancel) {
        return client->Describe(path, cancel);
      }));
  return nb::make_tuple(now.done, now.error_code, now.splits_dealt, now.splits_total, now.elements,
                        now.bytes, now.note);
}

void CancelSnapshot(const PythonSaver& self, const std::string& path) {
  OrRaise(Await([client = self.get(), path](const std::stop_token& cancel) {
    return client->Cancel(path, cancel);
  }));
}

}  // namespace

void BindSnapshots(nb::module_& module) {
  nb::class_<PythonSaver>(module, "SnapshotClient")
      .def("__init__", ConnectSaver)
      .def("begin", BeginSnapshot)
      .def("describe", DescribeSnapshot)
      .def("cancel", CancelSnapshot);
}

}  // namespace feedline::python
