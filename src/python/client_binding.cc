#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "client/catalog.h"
#include "client/delivery/values.h"
#include "client/runtime/process.h"
#include "feedline/client.h"
#include "python/arrays.h"
#include "python/bindings.h"
#include "python/interrupt_watch.h"

namespace feedline::python {
namespace {

using Step = Reader::Step;

// Decompressing more than this, or giving back its memory, is worth releasing the GIL for.
constexpr size_t kQuickBytes = size_t{64} << 10U;
constexpr size_t kBatchBytes = size_t{2} << 20U;

std::string Text(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
nb::bytes Bytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }

size_t BytesIn(const Tensors& element) {
  size_t bytes = 0;
  for (const Tensor& tensor : element) bytes += tensor.data.size();
  return bytes;
}

class PythonReader {
 public:
  explicit PythonReader(std::shared_ptr<Reader> reader) : reader_(std::move(reader)) {}

  // None at the end.
  nb::object Next() {
    Reader& reader = *reader_.get();
    Tensors element;
    Step step = quick_ ? Checked(reader.Next(element, absl::ZeroDuration())) : Step::kNotYet;
    while (step == Step::kNotYet) {
      CheckSignals();
      step = Checked(Wait(reader, element));
    }
    if (step == Step::kEnd) return nb::none();
    quick_ = BytesIn(element) <= kQuickBytes;
    return ToArrays(element);
  }

  // Those of the next `most` elements that are here, as a column for each of `dtypes`. The list
  // is empty if none comes soon, and None at the end.
  nb::object NextBatch(size_t most, const std::vector<int>& dtypes,
                       const std::vector<bool>& stacked) {
    OrRaise(std::exchange(error_after_batch_, {}));
    std::vector<Tensors> elements;
    const absl::StatusOr<Step> last = Gather(*reader_.get(), most, elements);
    nb::list columns;
    if (elements.empty() && OrRaise(last) == Step::kEnd) return nb::none();
    if (elements.empty()) {
      // TensorFlow calls this on a thread of its own, where Python runs no signal handler.
      OrRaise((stall_.has_value() ? *stall_ : stall_.emplace()).Check());
      return columns;
    }
    stall_.reset();
    error_after_batch_ = last.status();
    for (const Tensors& element : elements) OrRaise(CheckTypes(element, dtypes));
    for (size_t i = 0; i < dtypes.size(); ++i)
      columns.append((stacked.at(i) ? Stack : SerializeEach)(elements, i));
    return columns;
  }

  nb::bytes State() {
    Reader& reader = *reader_.get();
    return Bytes(OrRaise([&reader] {
      const GilReleased released;
      return reader.State();
    }()));
  }

  void Close() {
    if (reader_.inherited()) return;
    Reader& reader = *reader_.get();
    const GilReleased released;
    reader.Close();
  }

 private:
  Step Checked(const absl::StatusOr<Step>& step) const {
    if (!step.ok()) Raise(step.status(), reader_.get()->Failed());
    return *step;
  }

  static absl::StatusOr<Step> Wait(Reader& reader, Tensors& element) {
    const GilReleased released;
    return reader.Next(element, absl::FromChrono(kSignalInterval));
  }

  static absl::StatusOr<Step> Gather(Reader& reader, size_t most, std::vector<Tensors>& elements) {
    const GilReleased released;
    absl::Duration patience = absl::FromChrono(kSignalInterval);
    for (size_t bytes = 0; elements.size() < most && bytes < kBatchBytes;) {
      Tensors element;
      absl::StatusOr<Step> step = reader.Next(element, std::exchange(patience, {}));
      if (!step.ok() || *step != Step::kElement) return step;
      bytes += BytesIn(elements.emplace_back(std::move(element)));
    }
    return Step::kElement;
  }

  ProcessBound<Reader> reader_;
  // The last element was small. Another thread that has the GIL keeps it for 5 ms.
  bool quick_ = false;
  absl::Status error_after_batch_;
  std::optional<InterruptWatch> stall_;
};

using PythonClient = ProcessBound<Client>;
using PythonHold = ProcessBound<const void>;

absl::Time FromUnixSeconds(double seconds) { return absl::UnixEpoch() + absl::Seconds(seconds); }

nb::tuple ThisTrainer() {
  const TrainerIdentity trainer = TrainerIdentity::OfThisProcess();
  return nb::make_tuple(trainer.id, absl::ToDoubleSeconds(trainer.started - absl::UnixEpoch()));
}

void Connect(PythonClient* self, const std::string& address, const Security& security,
             double timeout, uint64_t trainer, double started) {
  new (self) PythonClient(OrRaise(
      NewClient({address, security, absl::Seconds(timeout), {trainer, FromUnixSeconds(started)}})));
}

std::string Register(const PythonClient& self, const nb::bytes& graph,
                     const nb::bytes& element_spec, int compression, int64_t cardinality,
                     const std::string& dataset_id, int how) {
  const DatasetInfo info{Text(element_spec), static_cast<Compression>(compression), cardinality};
  return OrRaise(Await([client = self.get(), graph = Text(graph), info, dataset_id,
                        how](std::stop_token cancel) mutable {
    return client->Register(std::move(graph), info, dataset_id, std::move(cancel),
                            static_cast<Registration>(how));
  }));
}

nb::tuple Describe(const PythonClient& self, const std::string& dataset_id) {
  const DatasetInfo info = OrRaise(Await([client = self.get(), dataset_id](std::stop_token cancel) {
    return client->Describe(dataset_id, std::move(cancel));
  }));
  return nb::make_tuple(Bytes(info.element_spec), info.cardinality, info.keeps_cardinality,
                        info.serves_ranks);
}

// `request` is a Request, from python/feedline/_request.py.
PythonReader Read(const PythonClient& self, const nb::handle& request) {
  const auto text = [&](const char* name) { return nb::cast<std::string>(request.attr(name)); };
  const auto number = [&](const char* name) { return nb::cast<int64_t>(request.attr(name)); };
  ReadOptions options{.dataset_id = text("dataset_id"),
                      .sharding = static_cast<ShardingPolicy>(number("sharding")),
                      .job_name = text("job_name"),
                      .epoch = number("epoch"),
                      .num_consumers = number("num_consumers"),
                      .consumer_index = number("consumer_index"),
                      .trainer_id = text("trainer_id"),
                      .any_worker = number("any_worker") != 0,
                      .transport = text("transport"),
                      .buffer_bytes = number("buffer_bytes"),
                      .buffer_elements = number("buffer_elements"),
                      .recounts = number("recounts"),
                      .rank = number("rank"),
                      .world_size = number("world_size"),
                      .remainder = static_cast<Remainder>(number("remainder")),
                      .ordered = number("ordered") != 0,
                      .lanes = number("lanes"),
                      .state = Text(nb::cast<nb::bytes>(request.attr("state")))};
  if (number("seeded") != 0) options.seed = number("seed");
  if (const auto made_at = nb::cast<std::optional<double>>(request.attr("dataset_made_at")))
    options.dataset_made_at = FromUnixSeconds(*made_at);
  return PythonReader(OrRaise(self.get()->Read(std::move(options))));
}

std::string List(const std::string& address, const Security& security) {
  return OrRaise(Await([config = ClientConfig{address, security}](const std::stop_token& cancel) {
    return ListCatalogAsJson(config, cancel);
  }));
}

void Remove(const std::string& address, const Security& security, const std::string& dataset_id,
            const std::string& job_name, bool force) {
  OrRaise(Await([=, config = ClientConfig{address, security}](const std::stop_token& cancel) {
    return RemoveFromCatalog(config, dataset_id, job_name, force, cancel);
  }));
}

}  // namespace

void BindClient(nb::module_& module) {
  module.attr("DEFAULT_BUFFER_BYTES") = ReadOptions().buffer_bytes;
  module.attr("TEMPORARY_JOB_PREFIX") = std::string(kTemporaryJobPrefix);
  module.def("element_spec_as_json",
             [](const nb::bytes& spec) { return OrRaise(ElementSpecAsJson(Text(spec))); });
  module.attr("STATE_VERSION") = StateVersion();
  module.def("epoch_of_state",
             [](const nb::bytes& state) { return OrRaise(EpochOfState(Text(state))); });
  module.def("state_at_start_of", [](int64_t epoch) { return Bytes(StateAtStartOf(epoch)); });
  module.def("list_catalog", List);
  module.def("remove_from_catalog", Remove);
  module.def("this_trainer", ThisTrainer);
  module.def("check_spare_descriptors", [] { OrRaise(CheckSpareDescriptors()); });
  const nb::class_<PythonHold> hold(module, "Hold");
  nb::class_<PythonReader>(module, "Reader")
      .def("next", &PythonReader::Next)
      .def("next_batch", &PythonReader::NextBatch)
      .def("state", &PythonReader::State)
      .def("close", &PythonReader::Close);
  nb::class_<PythonClient>(module, "Client")
      .def("__init__", Connect)
      .def("register", Register)
      .def("describe", Describe)
      .def("hold",
           [](const PythonClient& self, const std::string& dataset_id) {
             return PythonHold(self.get()->Hold(dataset_id));
           })
      .def("read", Read);
}

}  // namespace feedline::python
