#include "services/admin/status_text.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"
#include "services/admin/activity.h"
#include "services/common/text.h"

namespace feedline {
namespace {

constexpr size_t kShownJobs = 20;
constexpr size_t kShownWorkers = 30;
constexpr size_t kShownSnapshots = 10;
constexpr int kShownWarnings = 5;
constexpr size_t kNameBytes = 100;
constexpr size_t kSentenceBytes = 1000;

using Row = std::vector<std::string>;

std::string Words(std::string_view name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(name), {{"_", " "}});
}

std::string Percent(double share) { return absl::StrFormat("%.0f%%", 100 * share); }

std::string WholeSeconds(double seconds) {
  return absl::FormatDuration(absl::Trunc(absl::Seconds(seconds), absl::Seconds(1)));
}

std::string Plural(int64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

template <typename Message>
std::string Rates(const Message& of) {
  return absl::StrCat(FormatCount(of.elements_per_second()), " elements/s, ",
                      FormatBytes(of.bytes_per_second()), "/s");
}

std::string Splits(const wire::SplitCounts& splits) {
  return absl::StrCat(splits.dealt(), " dealt, ", splits.returned(), " returned, ",
                      splits.lost() > 0 ? "up to " : "", splits.lost(), " lost");
}

std::string Remainders(const wire::UnitCounts& units) {
  return absl::StrCat(
      units.padded() > 0 ? absl::StrCat(", ", Plural(units.padded(), "element"), " padded") : "",
      units.dropped() > 0 ? absl::StrCat(", ", Plural(units.dropped(), "element"), " dropped")
                          : "");
}

std::string Units(const wire::UnitCounts& units) {
  std::string text = absl::StrCat(units.dealt(), " dealt, ", units.redone(), " redone");
  if (units.possible_repeats() > 0)
    absl::StrAppend(&text, ", up to ", Plural(units.possible_repeats(), "element"), " repeated");
  if (units.doubtful() > 0) absl::StrAppend(&text, ", ", units.doubtful(), " differed when redone");
  return text + Remainders(units);
}

std::string Table(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      absl::StrAppendFormat(&text, "  %-*s", i + 1 < row.size() ? widths[i] : 0, row[i]);
    text += '\n';
  }
  return text;
}

// The first `most`, with those that are `troubled` before the rest.
template <typename Entries, typename Troubled>
auto Pick(const Entries& entries, size_t most, Troubled troubled) {
  std::vector<const typename Entries::value_type*> picked;
  picked.reserve(entries.size());
  for (const auto& entry : entries) picked.push_back(&entry);
  std::ranges::stable_partition(picked, [&](const auto* entry) { return troubled(*entry); });
  picked.resize(std::min(picked.size(), most));
  return picked;
}

std::string Rest(size_t listed, size_t shown) {
  return listed > shown ? absl::StrCat("  and ", listed - shown, " more, which --json lists\n")
                        : "";
}

std::string Headline(const wire::ClusterStatus& status) {
  const wire::ClusterStatus::Totals& totals = status.totals();
  std::string text = absl::StrCat("Feedline ", Printable(status.role(), kNameBytes), " at ",
                                  Printable(status.address(), kNameBytes), ", up ",
                                  WholeSeconds(status.uptime_seconds()), "\n");
  if (!status.problem().empty())
    absl::StrAppend(&text, "NOT READY: ", Printable(status.problem(), kSentenceBytes), "\n");
  if (status.role() != "dispatcher") return absl::StrCat(text, Rates(totals), "\n");
  absl::StrAppend(&text, Plural(totals.workers_present(), "worker"));
  if (totals.workers_draining() > 0)
    absl::StrAppend(&text, ", ", totals.workers_draining(), " draining");
  if (totals.workers_presumed_dead() > 0)
    absl::StrAppend(&text, ", ", totals.workers_presumed_dead(), " presumed dead");
  if (totals.workers_needed() > 0) absl::StrAppend(&text, ", ", totals.workers_needed(), " needed");
  absl::StrAppend(&text, "; ", Plural(totals.trainers(), "trainer"), "; ", Rates(totals), "\n",
                  Plural(totals.finished_epochs(), "epoch"),
                  " finished; units: ", Units(totals.units()),
                  totals.splits().dealt() > 0 ? "; splits: " + Splits(totals.splits()) : "", "\n");
  return text;
}

std::string DescribeJob(const wire::JobStatus& job) {
  const std::string dataset = Printable(job.dataset_id(), kNameBytes);
  const std::string name = job.name().empty()
                               ? absl::StrCat(job.job_id())
                               : absl::StrCat("'", Printable(job.name(), kNameBytes), "'");
  std::string text = job.job_id() == 0 ? absl::StrCat("\nEpoch ", job.id(), " of dataset ", dataset)
                                       : absl::StrCat("\nJob ", name, ", epoch ", job.epoch(), ", ",
                                                      Plural(job.trainers(), "trainer"));
  absl::StrAppend(&text, ", sharding ", Printable(job.sharding(), kNameBytes), "\n");
  std::vector<Row> rows = {{"verdict", Printable(job.verdict().summary(), kSentenceBytes)},
                           {"", Printable(job.verdict().remedy(), kSentenceBytes)}};
  if (job.has_progress()) rows.push_back({"progress", Percent(job.progress())});
  if (job.tasks_measured() > 0) {
    rows.push_back(
        {"rate", absl::StrCat(Rates(job), "; queues ", Percent(job.queue_fill()), " full")});
    std::vector<std::string> shares;
    const ByActivity time = ToArray(job.time());
    for (size_t i = 0; i < time.size(); ++i) {
      if (time[i] >= 0.005)
        shares.push_back(absl::StrCat(Words(FieldOfActivity(i)->name()), " ", Percent(time[i])));
    }
    rows.push_back({"time", absl::StrJoin(shares, ", ")});
  }
  if (job.has_wanted_per_second())
    rows.push_back({"wanted", FormatCount(job.wanted_per_second()) + " elements/s"});
  if (job.lanes() > 0) {
    rows.push_back({"lanes", absl::StrCat(job.lanes(), Remainders(job.units()))});
  } else if (job.has_units()) {
    rows.push_back({"units", Units(job.units())});
  }
  if (!job.bottleneck().empty())
    rows.push_back({"bottleneck", Printable(job.bottleneck(), kSentenceBytes)});
  if (job.has_splits()) rows.push_back({"splits", Splits(job.splits())});
  if (job.tasks_measured() < job.tasks())
    rows.push_back(
        {"measured", absl::StrCat(job.tasks_measured(), " of ", Plural(job.tasks(), "task"))});
  return text + Table(rows);
}

Row DescribeWorker(const wire::WorkerStatus& worker) {
  Row row = {Printable(worker.address(), kNameBytes),
             Words(wire::WorkerStatus::State_Name(worker.state())), absl::StrCat(worker.tasks())};
  const wire::WorkerLoad& load = worker.load();
  if (!worker.has_load()) {
    row.emplace_back(worker.is_feedline() ? "-" : "(TensorFlow's)");
    return row;
  }
  if (load.tasks_waiting() > 0)
    absl::StrAppend(&row.back(), " (", load.tasks_waiting(), " waiting)");
  const auto usage = [](const wire::Usage& of, std::string (*format)(double)) {
    return absl::StrCat(format(of.used()), " / ", format(of.reserved()), " / ", format(of.total()));
  };
  row.insert(row.end(),
             {FormatCount(load.elements_per_second()), FormatBytes(load.bytes_per_second()),
              FormatBytes(static_cast<double>(load.queued_bytes())),
              usage(load.cpu_cores(), FormatCount), usage(load.memory_bytes(), FormatBytes)});
  return row;
}

std::string DescribeSnapshot(const wire::SnapshotStatus& snapshot) {
  return absl::StrCat(
      "  ", Printable(snapshot.path(), kSentenceBytes), ": ",
      Words(wire::SnapshotStatus::State_Name(snapshot.state())), "; ", snapshot.splits_dealt(),
      snapshot.has_splits_total() ? absl::StrCat(" of ", snapshot.splits_total()) : "", " splits, ",
      Plural(snapshot.elements(), "element"), ", ",
      FormatBytes(static_cast<double>(snapshot.bytes())), "; ", snapshot.streams_done(), " of ",
      Plural(snapshot.streams_done() + snapshot.streams_open(), "stream"), " done",
      snapshot.units_redone() > 0 ? "; " + Plural(snapshot.units_redone(), "unit") + " redone" : "",
      snapshot.note().empty() ? "" : ". " + Printable(snapshot.note(), kSentenceBytes), "\n");
}

}  // namespace

std::string StatusAsText(const wire::ClusterStatus& status) {
  std::string text = Headline(status);
  if (status.jobs().empty()) text += "\nNo job is running.\n";
  for (const auto* job : Pick(status.jobs(), kShownJobs, [](const wire::JobStatus& entry) {
         return entry.verdict().kind() > wire::Verdict::TRAINER_BOUND;
       }))
    text += DescribeJob(*job);
  text += Rest(status.jobs_size(), kShownJobs);

  if (!status.snapshots().empty()) text += "\nSnapshots\n";
  for (const auto* snapshot : Pick(status.snapshots(), kShownSnapshots, [](const auto& entry) {
         return entry.state() != wire::SnapshotStatus::DONE;
       }))
    text += DescribeSnapshot(*snapshot);
  text += Rest(status.snapshots_size(), kShownSnapshots);

  std::vector<Row> rows = {
      {"address", "state", "tasks", "elements/s", "bytes/s", "queued", "cores*", "memory*"}};
  for (const auto* worker :
       Pick(status.workers(), kShownWorkers, [](const wire::WorkerStatus& entry) {
         return entry.state() == wire::WorkerStatus::PRESUMED_DEAD ||
                entry.load().tasks_waiting() > 0;
       }))
    rows.push_back(DescribeWorker(*worker));
  if (rows.size() > 1) {
    absl::StrAppend(&text, "\nWorkers (* used / reserved / total)\n", Table(rows),
                    Rest(status.workers_size(), kShownWorkers));
  }

  if (!status.warnings().empty()) text += "\nLatest warnings\n";
  for (int i = std::max(status.warnings_size() - kShownWarnings, 0); i < status.warnings_size();
       ++i) {
    const absl::Duration age = absl::Seconds(status.unix_time() - status.warnings(i).unix_time());
    absl::StrAppend(&text, "  ", absl::FormatDuration(absl::Ceil(age, absl::Seconds(1))),
                    " ago: ", Printable(status.warnings(i).text(), kSentenceBytes), "\n");
  }
  return text;
}

std::string CatalogAsText(const wire::Catalog& catalog) {
  std::vector<Row> datasets = {{"ID", "KIND", "SIZE", "FINGERPRINT", "IDLE", "KEPT"}};
  for (const wire::Catalog::Dataset& dataset : catalog.datasets()) {
    datasets.push_back({Printable(dataset.id(), kNameBytes), Printable(dataset.kind(), kNameBytes),
                        FormatBytes(static_cast<double>(dataset.graph_bytes())),
                        Printable(dataset.fingerprint().substr(0, 12), kNameBytes),
                        WholeSeconds(dataset.idle_seconds()),
                        dataset.temporary() ? "while in use" : "until removed"});
  }
  std::vector<Row> jobs = {
      {"NAME", "DATASET", "SHARDING", "RUNNING", "FINISHED", "READERS", "IDLE"}};
  for (const wire::Catalog::Job& job : catalog.jobs()) {
    jobs.push_back({job.name().empty() ? "(none)" : Printable(job.name(), kNameBytes),
                    Printable(job.dataset_id(), kNameBytes), Printable(job.sharding(), kNameBytes),
                    absl::StrCat(job.running_epochs()), absl::StrCat(job.finished_epochs()),
                    absl::StrCat(job.readers()), WholeSeconds(job.idle_seconds())});
  }
  const auto section = [](const std::vector<Row>& rows, std::string_view noun) {
    return absl::StrCat(Plural(std::ssize(rows) - 1, noun), "\n",
                        rows.size() > 1 ? Table(rows) : "");
  };
  return absl::StrCat(
      section(datasets, "dataset"), "\n", section(jobs, "job"),
      catalog.omitted() > 0 ? absl::StrCat("\nNot listed: ", catalog.omitted(), " more\n") : "");
}

}  // namespace feedline
