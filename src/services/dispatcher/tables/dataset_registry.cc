#include "services/dispatcher/tables/dataset_registry.h"

#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "feedline/wire/structure.pb.h"
#include "reactor/macros.h"
#include "services/common/limits.h"
#include "transfer/datasets/element_spec.h"

namespace feedline {
namespace {

using Metadata = wire::DataServiceMetadata;

// Equal specs can differ as bytes, since dictionaries serialize in any order.
absl::StatusOr<bool> SameElementSpec(const Metadata& a, const Metadata& b) {
  if (a.element_spec() == b.element_spec()) return true;
  FL_ASSIGN_OR_RETURN(const wire::StructuredValue first, ParseElementSpec(a.element_spec()));
  FL_ASSIGN_OR_RETURN(const wire::StructuredValue second, ParseElementSpec(b.element_spec()));
  return google::protobuf::util::MessageDifferencer::Equals(first, second);
}

// Empty if there is none.
absl::StatusOr<std::string> DifferenceInStructure(const Metadata& known, const Metadata& offered) {
  FL_ASSIGN_OR_RETURN(const bool same_spec, SameElementSpec(known, offered));
  if (!same_spec) return "another element_spec";
  if (known.compression() != offered.compression()) {
    return absl::StrCat(Metadata::Compression_Name(known.compression()), ", not ",
                        Metadata::Compression_Name(offered.compression()));
  }
  if (known.cardinality() != offered.cardinality())
    return absl::StrCat("cardinality ", known.cardinality(), ", not ", offered.cardinality());
  return "";
}

absl::Status IdIsTaken(const std::string& id, std::string_view difference) {
  return absl::InvalidArgumentError(absl::StrCat(
      "Datasets with the same ID should have the same structure and pipeline, but '", id,
      "' is registered with ", difference,
      ". Choose another dataset_id, pass replace=True to feedline.register_dataset, or first run "
      "'feedline remove' with --dataset."));
}

// Without the graph, which it may share.
size_t MemoryFor(const std::string& id, const Metadata& metadata) {
  return sizeof(RegisteredDataset) + 2 * id.size() + metadata.ByteSizeLong();
}

// "ID#SERIAL" is a key. "ID-TIME" is the id of a later registration that shares dataset ID.
struct SuffixedId {
  static std::optional<SuffixedId> Parse(std::string_view text, char mark) {
    const size_t at = text.rfind(mark);
    int64_t number = 0;
    if (at == std::string_view::npos || !absl::SimpleAtoi(text.substr(at + 1), &number)) return {};
    return SuffixedId{text.substr(0, at), number};
  }

  std::string_view id;
  int64_t number = 0;
};

auto* Lookup(auto& datasets, std::string_view id) {
  if (auto* dataset = FindOrNull(datasets, id)) return dataset;
  if (const auto key = SuffixedId::Parse(id, '#')) {
    auto* dataset = FindOrNull(datasets, key->id);
    return dataset != nullptr && dataset->record.serial() == key->number ? dataset : nullptr;
  }
  const auto later = SuffixedId::Parse(id, '-');
  auto* dataset = later.has_value() ? FindOrNull(datasets, later->id) : nullptr;
  return dataset != nullptr && dataset->record.registrations() > 1 ? dataset : nullptr;
}

absl::Status NoSuchDataset(std::string_view id) {
  return absl::NotFoundError(absl::StrCat(
      "Dataset id ", id,
      " not found. Register it with this dispatcher: again, if it was removed or the dispatcher "
      "restarted without a work_dir. 'feedline list' shows the ids."));
}

absl::Status CheckNotQuarantined(const RegisteredDataset& dataset) {
  const int64_t limit = dataset.record.ever_built() ? DatasetRegistry::kCrashesIfEverBuilt
                                                    : DatasetRegistry::kCrashesIfNeverBuilt;
  if (dataset.record.crashes() < limit) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "Dataset ", dataset.id(), " is quarantined: the dispatcher died ", dataset.record.crashes(),
      " times while building it for dynamic sharding. Look in its log for a crash or a lack of "
      "memory, and change the pipeline, or register it under a new dataset_id to try again."));
}

}  // namespace

std::string RegisteredDataset::key() const {
  const std::string suffix = absl::StrCat("#", record.serial());
  return record.temporary() && id().ends_with(suffix) ? id() : id() + suffix;
}

absl::StatusOr<Records> DatasetRegistry::Check(Offer& offer, absl::Time now) {
  FL_RETURN_IF_ERROR(Admit(offer, now).status());
  if (graphs_.contains(offer.traits.fingerprints.exact)) return Records();
  offer.graph_id = context_.NewId();
  return Records{{ChangeLog::Key("graph", offer.graph_id), offer.graph}};
}

absl::StatusOr<wire::DatasetId> DatasetRegistry::Register(Offer offer, absl::Time now) {
  const absl::StatusOr<RegisteredDataset*> equal = Admit(offer, now);
  if (offer.graph_id != 0 && (!equal.ok() || graphs_.contains(offer.traits.fingerprints.exact)))
    context_.changes.Erase("graph", offer.graph_id);
  FL_RETURN_IF_ERROR(equal.status());

  wire::DatasetId response;
  response.set_pipeline_checked(true);
  if (*equal == nullptr) {
    response.set_dataset_id(Add(std::move(offer), now).id());
    return response;
  }
  RegisteredDataset& dataset = **equal;
  dataset.idle_since = absl::InfiniteFuture();
  response.set_dataset_id(offer.id.empty() ? dataset.id() : offer.id);
  if (offer.id.empty() && !offer.temporary) {
    last_registration_ = std::max(last_registration_ + 1, context_.ToCalendar(now));
    absl::StrAppend(response.mutable_dataset_id(), "-", last_registration_);
    dataset.record.set_registrations(dataset.record.registrations() + 1);
    Save(dataset);
  }
  return response;
}

absl::StatusOr<RegisteredDataset*> DatasetRegistry::Admit(const Offer& offer, absl::Time now) {
  FL_RETURN_IF_ERROR(limits::CheckName("The dataset id", offer.id.size()));
  // A trainer that is restarted registers the same graph again.
  for (const RegisteredDataset* dataset : quarantined_) {
    if (offer.id.empty() &&
        dataset->traits.fingerprints.unseeded == offer.traits.fingerprints.unseeded)
      return CheckNotQuarantined(*dataset);
  }
  FL_ASSIGN_OR_RETURN(RegisteredDataset * equal, FindEqual(offer));
  if (equal == nullptr) FL_RETURN_IF_ERROR(MakeRoom(offer, now));
  return equal;
}

absl::StatusOr<RegisteredDataset*> DatasetRegistry::FindEqual(const Offer& offer) {
  const Fingerprints& offered = offer.traits.fingerprints;
  if (offer.id.empty()) {
    const auto graph = graphs_.find(offered.exact);
    if (graph == graphs_.end()) return nullptr;
    const auto equal = std::ranges::find_if(graph->second.unnamed, [&offer](const auto* dataset) {
      return dataset->record.temporary() == offer.temporary &&
             DifferenceInStructure(dataset->record.metadata(), offer.metadata)
                 .value_or("?")
                 .empty();
    });
    return equal == graph->second.unnamed.end() ? nullptr : *equal;
  }

  RegisteredDataset* known = Lookup(datasets_, offer.id);
  if (known == nullptr) return nullptr;
  FL_ASSIGN_OR_RETURN(std::string difference,
                      DifferenceInStructure(known->record.metadata(), offer.metadata));
  if (difference.empty() && known->traits.fingerprints.exact == offered.exact) return known;
  if (known->id() != offer.id || known->record.registrations() > 0 || known->record.temporary()) {
    return absl::InvalidArgumentError(
        absl::StrCat("The dispatcher gave the id '", offer.id,
                     "' to another dataset, which other programs may share. Choose a name."));
  }
  if (difference.empty() && known->traits.fingerprints.unseeded != offered.unseeded)
    difference = "another pipeline";
  if (difference.empty() || offer.replace) return nullptr;
  return IdIsTaken(offer.id, difference);
}

absl::Status DatasetRegistry::MakeRoom(const Offer& offer, absl::Time now) {
  const auto needed = [&] {
    return MemoryFor(offer.id, offer.metadata) +
           (graphs_.contains(offer.traits.fingerprints.exact) ? 0 : offer.graph->size());
  };
  if (bytes_ + needed() <= max_bytes_) return absl::OkStatus();
  const bool more_will_go = Collect(kShortestIdleLife, now);
  if (bytes_ + needed() <= max_bytes_) return absl::OkStatus();
  const std::string full = absl::StrCat(
      "Cannot register a dataset of ", needed(), " bytes: the dispatcher holds ", datasets_.size(),
      " datasets in ", bytes_, " bytes, and its memory_limit is ", max_bytes_, ".");
  if (more_will_go && needed() <= max_bytes_)
    return absl::UnavailableError(absl::StrCat(full, " Some are about to be freed: try again."));
  return absl::ResourceExhaustedError(absl::StrCat(
      full, " Raise that, or find old datasets with 'feedline list' and 'feedline remove' them."));
}

RegisteredDataset& DatasetRegistry::Add(Offer offer, absl::Time now) {
  if (const auto old = datasets_.find(offer.id); old != datasets_.end()) Retire(old->second);
  stored::Dataset record;
  // A user may have chosen either text as an id.
  do {
    record.set_serial(context_.NewId());
    record.set_id(offer.id.empty() ? absl::StrCat(record.serial()) : offer.id);
  } while (datasets_.contains(record.id()) ||
           datasets_.contains(absl::StrCat(record.id(), "#", record.serial())));
  record.set_graph_id(offer.graph_id);
  *record.mutable_metadata() = std::move(offer.metadata);
  record.set_temporary(offer.temporary && offer.id.empty());
  record.set_registrations(offer.id.empty() ? 1 : 0);
  RegisteredDataset& dataset =
      Insert(std::move(record), std::move(offer.graph), std::move(offer.traits));
  dataset.registered = now;
  Save(dataset);
  return dataset;
}

absl::StatusOr<const RegisteredDataset*> DatasetRegistry::Find(const std::string& id) const {
  const RegisteredDataset* dataset = Lookup(datasets_, id);
  if (dataset == nullptr) return NoSuchDataset(id);
  return dataset;
}

absl::StatusOr<DatasetUse> DatasetRegistry::Use(const std::string& id) {
  RegisteredDataset* dataset = Lookup(datasets_, id);
  if (dataset == nullptr) return NoSuchDataset(id);
  ++dataset->users;
  dataset->idle_since = absl::InfiniteFuture();
  return DatasetUse(dataset, [](RegisteredDataset* used) { --used->users; });
}

absl::Time DatasetRegistry::RegisteredAt(const std::string& id) const {
  const auto later = datasets_.contains(id) ? std::nullopt : SuffixedId::Parse(id, '-');
  return later.has_value() ? context_.FromCalendar(later->number) : (*Find(id))->registered;
}

absl::Status DatasetRegistry::Remove(const wire::RemoveDatasetRequest& request) {
  RegisteredDataset* dataset = Lookup(datasets_, request.dataset_id());
  if (dataset == nullptr) return NoSuchDataset(request.dataset_id());
  const int64_t registrations = dataset->record.registrations();
  if (!request.force() && (dataset->users > 0 || registrations > 1)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "Dataset ", request.dataset_id(),
        dataset->users > 0 ? " is in use by a trainer or an unfinished epoch"
                           : absl::StrCat(" was registered ", registrations,
                                          " times, and all those ids would stop working"),
        ". Use force to remove it anyway. Epochs under way will still finish."));
  }
  std::erase(quarantined_, dataset);
  dataset->users > 0 ? Retire(*dataset) : Erase(*dataset);
  return absl::OkStatus();
}

bool DatasetRegistry::Collect(absl::Duration patience, absl::Time now) {
  bool more_will_go = false;
  for (auto next = datasets_.begin(); next != datasets_.end();) {
    RegisteredDataset& dataset = (next++)->second;
    if (dataset.users > 0) continue;
    dataset.idle_since = std::min(dataset.idle_since, now);
    // A quarantined dataset must stay, since it is what gets copies of its graph refused.
    if (!dataset.record.temporary() || std::ranges::count(quarantined_, &dataset) > 0) continue;
    if (now - dataset.idle_since >= patience) {
      Erase(dataset);
    } else {
      more_will_go = true;
    }
  }
  return more_will_go;
}

wire::Catalog DatasetRegistry::List(absl::Time now) const {
  wire::Catalog catalog;
  for (const auto& [id, dataset] : datasets_) {
    if (catalog.datasets_size() == limits::kCatalogEntries) break;
    wire::Catalog::Dataset& entry = *catalog.add_datasets();
    entry.set_id(id);
    entry.set_kind(KindName(dataset.traits.kind));
    entry.set_fingerprint(dataset.traits.fingerprints.exact);
    entry.set_graph_bytes(std::ssize(*dataset.graph));
    entry.set_cardinality(dataset.cardinality());
    entry.set_temporary(dataset.record.temporary());
    entry.set_registrations(dataset.record.registrations());
    entry.set_idle_seconds(absl::ToDoubleSeconds(now - std::min(dataset.idle_since, now)));
  }
  catalog.set_omitted(static_cast<int64_t>(datasets_.size()) - catalog.datasets_size());
  return catalog;
}

absl::StatusOr<wire::DisableCompressionAtRuntimeResponse> DatasetRegistry::DecideCompression(
    const wire::DisableCompressionAtRuntimeRequest& request, absl::Time now) {
  FL_ASSIGN_OR_RETURN(const DatasetUse use, Use(request.dataset_id()));
  RegisteredDataset& dataset = *use;
  // Workers ask too, but by the key.
  if (request.dataset_id() != dataset.key()) dataset.last_reader_made = now;
  wire::DisableCompressionAtRuntimeResponse response;
  if (dataset.record.metadata().compression() == Metadata::COMPRESSION_OFF) {
    response.set_no_compression_to_disable(true);
    return response;
  }
  // Fixed by the first peer that asks.
  if (!dataset.record.has_compression_disabled()) {
    dataset.record.set_compression_disabled(
        request.disable_compression_at_runtime() ||
        TraitsOfElements(dataset.record.metadata().element_spec()).holds_ragged_rows);
    Save(dataset);
  }
  response.set_compression_disabled_at_runtime(dataset.record.compression_disabled());
  return response;
}

absl::Status DatasetRegistry::BeginBuild(const std::string& id) {
  RegisteredDataset& dataset = datasets_.at(id);
  FL_RETURN_IF_ERROR(CheckNotQuarantined(dataset));
  ++dataset.builds_under_way;
  dataset.record.set_building(true);
  Save(dataset);
  return absl::OkStatus();
}

void DatasetRegistry::EndBuild(const std::string& id, BuildOutcome outcome) {
  RegisteredDataset& dataset = datasets_.at(id);
  dataset.record.set_building(--dataset.builds_under_way > 0);
  if (outcome != BuildOutcome::kAbandoned) dataset.record.clear_crashes();
  if (outcome == BuildOutcome::kBuilt) dataset.record.set_ever_built(true);
  Save(dataset);
}

bool DatasetRegistry::Restore(const std::vector<stored::Dataset>& saved, const Records& records) {
  absl::flat_hash_set<std::string> used;
  for (const stored::Dataset& record : saved) {
    const auto graph = records.find(ChangeLog::Key("graph", record.graph_id()));
    if (graph == records.end() || record.id().empty() || datasets_.contains(record.id()) ||
        record.registrations() > limits::kLargestId)
      return false;
    RegisteredDataset& dataset = Insert(record, graph->second, TraitsOfGraph(*graph->second));
    used.insert(ChangeLog::Key("graph", dataset.record.graph_id()));
    // Its graph was a copy of another's, and is erased below.
    if (dataset.record.graph_id() != record.graph_id()) Save(dataset);
    if (record.building()) {
      dataset.record.set_building(false);
      dataset.record.set_crashes(std::min(record.crashes(), kCrashesIfEverBuilt) + 1);
      Save(dataset);
    }
    if (const absl::Status status = CheckNotQuarantined(dataset); !status.ok()) {
      quarantined_.push_back(&dataset);
      context_.WarnAbout(status.message(), status.message());
    }
  }
  // The others were written for registrations that a crash cut short, before the ids were stored.
  for (const auto& [key, value] : records) {
    int64_t id = 0;
    if (!IsGraphKey(key) || used.contains(key)) continue;
    if (!absl::SimpleAtoi(key.substr(key.find('/') + 1), &id) || id > limits::kLargestId)
      return false;
    context_.next_id = std::max(context_.next_id, id + 1);
    context_.changes.Erase("graph", id);
  }
  return true;
}

RegisteredDataset& DatasetRegistry::Insert(stored::Dataset record,
                                           std::shared_ptr<const std::string> graph,
                                           DatasetTraits traits) {
  StoredGraph& stored = graphs_[traits.fingerprints.exact];
  if (stored.datasets++ == 0) {
    bytes_ += graph->size();
    stored.id = record.graph_id();
    stored.bytes = std::move(graph);
  }
  record.set_graph_id(stored.id);
  bytes_ += MemoryFor(record.id(), record.metadata());
  RegisteredDataset& dataset = datasets_[record.id()];
  if (record.registrations() > 0) stored.unnamed.push_back(&dataset);
  return dataset = {std::move(record), stored.bytes, std::move(traits)};
}

void DatasetRegistry::Retire(RegisteredDataset& dataset) {
  std::erase(graphs_.at(dataset.traits.fingerprints.exact).unnamed, &dataset);
  context_.changes.Erase("dataset", dataset.id());
  bytes_ -= MemoryFor(dataset.id(), dataset.record.metadata());
  auto node = datasets_.extract(dataset.id());
  node.key() = dataset.key();
  dataset.record.set_id(node.key());
  dataset.record.set_temporary(true);
  dataset.record.clear_registrations();
  dataset.idle_since = absl::InfiniteFuture();
  datasets_.insert(std::move(node));
  bytes_ += MemoryFor(dataset.id(), dataset.record.metadata());
  Save(dataset);
}

void DatasetRegistry::Erase(RegisteredDataset& dataset) {
  const auto graph = graphs_.find(dataset.traits.fingerprints.exact);
  std::erase(graph->second.unnamed, &dataset);
  if (--graph->second.datasets == 0) {
    bytes_ -= dataset.graph->size();
    context_.changes.Erase("graph", graph->second.id);
    graphs_.erase(graph);
  }
  bytes_ -= MemoryFor(dataset.id(), dataset.record.metadata());
  context_.changes.Erase("dataset", dataset.id());
  datasets_.erase(datasets_.find(dataset.id()));
}

void DatasetRegistry::Save(const RegisteredDataset& dataset) {
  context_.changes.Put("dataset", dataset.id(), [&dataset](stored::Record& record) {
    *record.mutable_dataset() = dataset.record;
  });
}

}  // namespace feedline
