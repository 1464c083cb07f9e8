#include "services/snapshot/coordinator/open_snapshot.h"

#include <random>
#include <tuple>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "engine/custom_units.h"
#include "engine/files.h"
#include "engine/graph.h"
#include "reactor/macros.h"
#include "services/common/limits.h"
#include "services/snapshot/coordinator/confinement.h"
#include "services/snapshot/coordinator/split_log.h"
#include "services/snapshot/coordinator/unit_log.h"
#include "services/snapshot/format/record_format.h"
#include "services/snapshot/format/snapshot_folder.h"
#include "transfer/datasets/element_spec.h"
#include "units/wire_format.h"

namespace feedline::snapshot {
namespace {

uint64_t Abridged(const Fingerprints& graph, std::string_view compression) {
  uint64_t start = 0;
  std::ignore = absl::SimpleHexAtoi(std::string_view(graph.exact).substr(0, 16), &start);
  return start ^ static_cast<uint32_t>(absl::ComputeCrc32c(compression));
}

// Returns whether the folder has a pipeline to compare `wanted` with.
absl::StatusOr<bool> CheckSamePipeline(Files& files, const std::string& path,
                                       const Fingerprints& wanted) {
  const absl::StatusOr<std::string> graph = ReadGraph(files, {path});
  if (absl::IsNotFound(graph.status())) return false;
  FL_RETURN_IF_ERROR(graph.status());
  const Fingerprints stored = TraitsOfGraph(*graph).fingerprints;
  if (stored.exact == wanted.exact) return true;
  return AnotherPipeline(path, stored.unseeded == wanted.unseeded);
}

absl::Status CheckPath(const std::string& path) {
  constexpr size_t kMostBytes = 3072;
  if (!path.empty() && path.size() <= kMostBytes && path.find('\0') == std::string::npos)
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("The snapshot's path is '", absl::Utf8SafeCEscape(path.substr(0, 200)),
                   "'. Give one of 1 to ", kMostBytes, " bytes, none of them zero."));
}

absl::Status NormalizeMetadata(wire::SnapshotMetadata& metadata) {
  if (metadata.element_spec().size() > limits::kElementSpecBytes) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The element spec takes ", metadata.element_spec().size(), " bytes, and the most is ",
        limits::kElementSpecBytes, ". Give the elements fewer components."));
  }
  std::string name = absl::AsciiStrToUpper(absl::StripAsciiWhitespace(metadata.compression()));
  if (name == "AUTO") name = "SNAPPY";
  if (name == "NONE") name = "";
  if (!CodecNamed(name).has_value()) {
    return absl::InvalidArgumentError(
        absl::StrCat("compression is '", AsShortText(metadata.compression()),
                     "'. Choose from AUTO, SNAPPY, GZIP, ZLIB and None."));
  }
  metadata.set_compression(name);
  return absl::OkStatus();
}

absl::Status CheckCanBeLoaded(const wire::SnapshotMetadata& metadata) {
  const ElementTraits traits = TraitsOfElements(metadata.element_spec());
  if (traits.holds_handles) {
    return absl::InvalidArgumentError(
        "The dataset's elements hold a dataset, an iterator or a resource, which cannot be saved. "
        "Turn each into tensors first, as window(n).flat_map(lambda w: w.batch(n)) does.");
  }
  if (!traits.too_deep_for_tensorflow) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "The dataset's elements are nested too deeply for Dataset.load. Map them to a flatter "
      "structure.");
}

bool WantsStoredPipeline(const wire::SnapshotRequest& request) {
  return request.resume() && request.dataset().graph().empty();
}

// Whether the plan's request is to make the folder. If so, the path is clear.
absl::StatusOr<bool> ClearPath(const OpenPlan& plan, Files& files) {
  if (!plan.request.has_value() || WantsStoredPipeline(*plan.request)) return false;
  FL_ASSIGN_OR_RETURN(const bool exists, files.Exists(plan.path));
  if (!exists) return true;
  if (plan.interrupted_before && IsHalfMade(files, {plan.path}).value_or(false)) {
    FL_RETURN_IF_ERROR(RemoveTree(files, plan.path));
    return true;
  }
  if (!plan.request->resume()) return AlreadyOnDisk(plan.path);
  // The folder may have appeared since the request was inspected.
  const Fingerprints wanted = TraitsOfGraph(plan.request->dataset().graph()).fingerprints;
  FL_RETURN_IF_ERROR(CheckSamePipeline(files, plan.path, wanted).status());
  return false;
}

// Returns nullopt for splits. Only TensorFlow's workers, and engines that give no plan, need those.
absl::StatusOr<std::optional<wire::UnitTerms>> ChooseTerms(const OpenPlan& plan,
                                                           const std::shared_ptr<Engine>& engine,
                                                           const PreparedGraph& graph) {
  const bool splits_are_safe = graph.split_hazard.empty();
  if (plan.workers.has_stock && splits_are_safe) return std::nullopt;
  if (plan.workers.only_stock()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "All workers are TensorFlow's, which would not save this pipeline's local result: ",
        graph.split_hazard, ". Start a Feedline worker, and save it again."));
  }
  absl::StatusOr<std::optional<UnitPlan>> units = std::nullopt;
  if (const auto planner = UnitEngineFor(engine, graph.bytes))
    FL_RETURN_IF_ERROR(plan.guard_build([&] { units = planner->PlanUnits({graph.bytes}); }));
  FL_RETURN_IF_ERROR(units.status());
  if (const std::optional<UnitPlan>& division = *units; division.has_value()) {
    wire::UnitTerms terms;
    *terms.mutable_plan() = ToWire(*division);
    std::random_device device;
    terms.set_entropy(std::uniform_int_distribution<uint64_t>()(device));
    terms.set_allow_differing_replay(plan.allow_differing_replay);
    return terms;
  }
  if (splits_are_safe) return std::nullopt;
  return absl::FailedPreconditionError(absl::StrCat(
      "The dispatcher's engine would not save this pipeline's local result: ", graph.split_hazard,
      ". Save it on servers that have the default engine."));
}

absl::StatusOr<SplitSources> MakeSources(const OpenPlan& plan, Engine& engine,
                                         const PreparedGraph& graph) {
  absl::StatusOr<SplitSources> sources;
  FL_RETURN_IF_ERROR(plan.guard_build([&] { sources = engine.MakeSplitSources(graph.bytes); }));
  if (!sources.ok() || std::ssize(*sources) <= limits::kSplitSources) return sources;
  return absl::InvalidArgumentError(absl::StrCat(
      "The dataset has ", sources->size(), " sources. Use at most ", limits::kSplitSources, "."));
}

// Until a snapshot has a stream, nothing relies on its log, which is made afresh.
absl::Status RecoverLog(Files& files, const Layout& layout,
                        const std::optional<wire::UnitTerms>& terms, const OpenedSnapshot& opened) {
  if (opened.streams.empty()) {
    FL_RETURN_IF_ERROR(RemoveLogs(files, layout));
    if (terms.has_value()) FL_RETURN_IF_ERROR(UnitLog::Create(files, layout, *terms));
  }
  return opened.log->Recover(opened.streams);
}

}  // namespace

absl::StatusOr<CheckedRequest> InspectRequest(wire::SnapshotRequest request, Engine& engine,
                                              const std::string& root) {
  FL_RETURN_IF_ERROR(CheckPath(request.path()));
  FL_RETURN_IF_ERROR(NormalizeMetadata(*request.mutable_metadata()));
  FL_RETURN_IF_ERROR(CheckCanBeLoaded(request.metadata()));
  FL_RETURN_IF_ERROR(CheckConfined(request.path(), root));
  if (request.resume()) FL_RETURN_IF_ERROR(CheckHoldsNoLink(request.path(), root));
  FL_ASSIGN_OR_RETURN(const auto files, FilesFor(engine, request.path()));
  FL_ASSIGN_OR_RETURN(const bool on_disk, files->Exists(request.path()));
  CheckedRequest checked{.on_disk = on_disk};
  if (WantsStoredPipeline(request)) {
    if (!on_disk) {
      return absl::NotFoundError(absl::StrCat("There is no snapshot to resume at ", request.path(),
                                              ". Give a dataset, to begin one."));
    }
    checked.may_resume = true;
  } else {
    const Fingerprints wanted = TraitsOfGraph(request.dataset().graph()).fingerprints;
    checked.fingerprint = Abridged(wanted, request.metadata().compression());
    if (request.resume() && on_disk) {
      FL_ASSIGN_OR_RETURN(checked.may_resume, CheckSamePipeline(*files, request.path(), wanted));
    }
  }
  checked.request = std::move(request);
  return checked;
}

absl::Status AnotherPipeline(std::string_view path, bool only_by_chance) {
  return absl::FailedPreconditionError(absl::StrCat(
      "The snapshot at ", path, " was begun with another pipeline",
      only_by_chance ? ", which differs in a seed, a random generator's state or a cycle_length"
                     : "",
      ". Choose another path for this one. Or, to carry on with the pipeline that is stored there, "
      "call feedline.save(None, ..., resume=True)."));
}

absl::StatusOr<OpenedSnapshot> OpenSnapshot(const OpenPlan& plan,
                                            const std::shared_ptr<Engine>& engine) {
  const Layout layout{plan.path};
  FL_ASSIGN_OR_RETURN(const auto files, FilesFor(*engine, plan.path));
  FL_ASSIGN_OR_RETURN(const bool create, ClearPath(plan, *files));
  const wire::SnapshotRequest* request =
      create && plan.request.has_value() ? &*plan.request : nullptr;
  OpenedSnapshot opened{.existed = !create};
  opened.definition.set_base_path(plan.path);
  std::string stored_graph;
  if (request != nullptr) {
    *opened.definition.mutable_metadata() = request->metadata();
  } else {
    FL_ASSIGN_OR_RETURN(opened.outcome, ReadOutcome(*files, layout));
    if (opened.outcome.has_value()) {
      opened.total = TallySnapshot(*files, layout).value_or(Tally());
      return opened;
    }
    FL_ASSIGN_OR_RETURN(*opened.definition.mutable_metadata(), ReadMetadata(*files, layout));
    FL_ASSIGN_OR_RETURN(stored_graph, ReadGraph(*files, layout));
    FL_ASSIGN_OR_RETURN(opened.streams, FindStreams(*files, layout));
  }
  FL_ASSIGN_OR_RETURN(const PreparedGraph graph,
                      PrepareGraph(request != nullptr ? request->dataset().graph() : stored_graph));
  engine->WarmUp(graph.bytes);
  FL_ASSIGN_OR_RETURN(const std::optional<wire::UnitTerms> terms,
                      opened.streams.empty() ? ChooseTerms(plan, engine, graph)
                                             : UnitLog::ReadTerms(*files, layout));
  if (terms.has_value()) {
    opened.definition.set_has_units(true);
    opened.log = std::make_shared<UnitLog>(files, layout, *terms);
  } else {
    FL_ASSIGN_OR_RETURN(SplitSources sources, MakeSources(plan, *engine, graph));
    opened.definition.set_num_sources(std::ssize(sources));
    opened.log = std::make_shared<SplitLog>(files, layout, std::move(sources), !graph.may_repeat);
  }
  if (request != nullptr) FL_RETURN_IF_ERROR(CreateSnapshot(*files, layout, *request));
  const absl::Status recovered = RecoverLog(*files, layout, terms, opened);
  if (!recovered.ok() && create) RemoveTree(*files, plan.path).IgnoreError();
  FL_RETURN_IF_ERROR(recovered);
  return opened;
}

}  // namespace feedline::snapshot
