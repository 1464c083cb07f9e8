#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "engine/files.h"
#include "engine/synthetic/synthetic_engine.h"
#include "reactor/macros.h"
#include "services/snapshot/format/layout.h"

namespace feedline::snapshot {

// A file system that loses, in a power cut, any part of what was not synced. Its root is "/".
struct MemoryDisk {
  struct Node {
    bool is_folder = false;
    std::string bytes;
    size_t synced_bytes = 0;
    // Where it has been since that was last synced. Empty for nowhere.
    std::vector<std::string> names = {""};
    // Who changed it last.
    std::string machine;
    // The file whose name it took, until that is synced. A rename is atomic, so one of them stays.
    std::shared_ptr<Node> replaced;
  };

  // Of one machine, or of all.
  void CutPower(std::mt19937& random, const std::optional<std::string>& machine = {}) {
    std::scoped_lock lock(mutex);
    for (const std::shared_ptr<Node>& node : unsettled) {
      if (node->machine != machine.value_or(node->machine)) continue;
      if (const auto at = paths.find(node->names.back()); at != paths.end() && at->second == node)
        paths.erase(at);
      node->names = {node->names[random() % node->names.size()]};
      if (!node->names[0].empty()) paths[node->names[0]] = node;
      const std::shared_ptr<Node> replaced = std::exchange(node->replaced, nullptr);
      if (replaced != nullptr && !replaced->names.back().empty())
        paths.try_emplace(replaced->names.back(), replaced);
    }
    for (auto next = std::next(paths.begin()); next != paths.end();) {
      Node& node = *next->second;
      if (node.machine == machine.value_or(node.machine) && random() % 2 == 0)
        node.bytes.resize(node.synced_bytes +
                          random() % (node.bytes.size() - node.synced_bytes + 1));
      next = paths.contains(ParentOf(next->first)) ? std::next(next) : paths.erase(next);
    }
    std::erase_if(unsettled, [](const auto& node) { return node->names.size() == 1; });
  }

  std::mutex mutex;
  std::map<std::string, std::shared_ptr<Node>> paths = {{"/", std::make_shared<Node>(true)}};
  // In the order of their last moves.
  std::vector<std::shared_ptr<Node>> unsettled;
};

// One process's way to a MemoryDisk.
class MemoryFiles final : public Files {
 public:
  using Node = MemoryDisk::Node;

  explicit MemoryFiles(std::shared_ptr<MemoryDisk> disk, std::string machine = "")
      : disk_(std::move(disk)), machine_(std::move(machine)) {}

  // Runs before each call. An error takes the call's place.
  std::function<absl::Status(const std::string& path)> before_each = [](const std::string&) {
    return absl::OkStatus();
  };

  absl::StatusOr<std::unique_ptr<WritableFile>> Create(const std::string& path) override {
    FL_ASSIGN_OR_RETURN(const auto lock, Enter(path));
    const auto node = std::make_shared<Node>();
    FL_RETURN_IF_ERROR(Move(node, path));
    return std::make_unique<File>(*this, node, path);
  }

  absl::StatusOr<std::string> Read(const std::string& path) override {
    FL_ASSIGN_OR_RETURN(const auto lock, Enter(path));
    FL_ASSIGN_OR_RETURN(const auto node, Find(path));
    return node->bytes;
  }

  absl::StatusOr<int64_t> Size(const std::string& path) override {
    FL_ASSIGN_OR_RETURN(const std::string bytes, Read(path));
    return std::ssize(bytes);
  }

  absl::StatusOr<bool> Exists(const std::string& path) override {
    FL_ASSIGN_OR_RETURN(const auto lock, Enter(path));
    return disk_->paths.contains(path);
  }

  absl::Status Rename(const std::string& from, const std::string& to) override {
    FL_ASSIGN_OR_RETURN(const auto lock, Enter(to));
    FL_ASSIGN_OR_RETURN(const auto node, Find(from));
    return Move(node, to);
  }

  absl::Status Remove(const std::string& path) override {
    FL_ASSIGN_OR_RETURN(const auto lock, Enter(path));
    FL_ASSIGN_OR_RETURN(const auto node, Find(path));
    if (path == "/" || !NamesIn(path).empty()) return absl::FailedPreconditionError(path);
    return Move(node, "");
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& folder) override {
    FL_ASSIGN_OR_RETURN(const auto lock, Enter(folder));
    FL_RETURN_IF_ERROR(Find(folder).status());
    return NamesIn(folder);
  }

  absl::Status MakeFolder(const std::string& path) override {
    FL_ASSIGN_OR_RETURN(const auto lock, Enter(path));
    if (disk_->paths.contains(path)) return absl::AlreadyExistsError(path);
    return Move(std::make_shared<Node>(true), path);
  }

  absl::Status SyncFolder(const std::string& folder) override {
    FL_ASSIGN_OR_RETURN(const auto lock, Enter(folder));
    std::erase_if(disk_->unsettled, [&folder](const std::shared_ptr<Node>& node) {
      const auto last = node->names.rbegin();
      if (ParentOf(last[last->empty() ? 1 : 0]) != folder) return false;
      node->names = {*last};
      node->replaced = nullptr;
      return true;
    });
    return Find(folder).status();
  }

 private:
  class File final : public WritableFile {
   public:
    File(MemoryFiles& files, std::shared_ptr<Node> node, std::string path)
        : files_(files), node_(std::move(node)), path_(std::move(path)) {}

    absl::Status Append(std::string_view bytes) override {
      FL_ASSIGN_OR_RETURN(const auto lock, files_.Enter(path_));
      node_->bytes += bytes;
      return absl::OkStatus();
    }

    absl::Status Close(Durability durability) override {
      FL_ASSIGN_OR_RETURN(const auto lock, files_.Enter(path_));
      if (durability == Durability::kSynced) node_->synced_bytes = node_->bytes.size();
      return absl::OkStatus();
    }

   private:
    MemoryFiles& files_;
    const std::shared_ptr<Node> node_;
    const std::string path_;
  };

  absl::StatusOr<std::unique_lock<std::mutex>> Enter(const std::string& path) {
    FL_RETURN_IF_ERROR(before_each(path));
    return std::unique_lock(disk_->mutex);
  }

  absl::StatusOr<std::shared_ptr<Node>> Find(const std::string& path) const {
    const auto found = disk_->paths.find(path);
    if (found == disk_->paths.end()) return absl::NotFoundError(path);
    return found->second;
  }

  std::vector<std::string> NamesIn(const std::string& folder) const {
    const std::string prefix = folder == "/" ? folder : folder + "/";
    std::vector<std::string> names;
    for (auto next = disk_->paths.upper_bound(prefix);
         next != disk_->paths.end() && next->first.starts_with(prefix); ++next) {
      if (next->first.find('/', prefix.size()) == std::string::npos)
        names.push_back(next->first.substr(prefix.size()));
    }
    return names;
  }

  absl::Status Move(const std::shared_ptr<Node>& node, const std::string& to) {
    if (!to.empty()) FL_RETURN_IF_ERROR(Find(ParentOf(to)).status());
    disk_->paths.erase(node->names.back());
    if (!to.empty()) node->replaced = std::exchange(disk_->paths[to], node);
    node->names.push_back(to);
    node->machine = machine_;
    std::erase(disk_->unsettled, node);
    disk_->unsettled.push_back(node);
    return absl::OkStatus();
  }

  const std::shared_ptr<MemoryDisk> disk_;
  const std::string machine_;
};

// The synthetic engine, with every path on one file system. It gives no plan of units.
class EngineOnFiles : public EngineWithFiles {
 public:
  explicit EngineOnFiles(std::shared_ptr<Files> files, bool can_save = true)
      : files_(std::move(files)), can_save_(can_save) {}

  absl::StatusOr<std::unique_ptr<Pipeline>> Build(PipelineSpec spec) override {
    FL_ASSIGN_OR_RETURN(auto pipeline, inner_.Build(std::move(spec)));
    if (can_save_) return pipeline;
    return std::make_unique<Unsavable>(std::move(pipeline));
  }

  absl::StatusOr<SplitSources> MakeSplitSources(std::string_view graph) override {
    return inner_.MakeSplitSources(graph);
  }

  absl::StatusOr<std::shared_ptr<Files>> OwnFilesFor(const std::string& /*path*/) override {
    return files_;
  }

 private:
  class Unsavable final : public Pipeline {
   public:
    explicit Unsavable(std::unique_ptr<Pipeline> inner) : inner_(std::move(inner)) {}
    absl::StatusOr<std::optional<Element>> Next() override { return inner_->Next(); }

   private:
    const std::unique_ptr<Pipeline> inner_;
  };

  const std::shared_ptr<Files> files_;
  const bool can_save_;
  SyntheticEngine inner_;
};

class UnitEngineOnFiles final : public EngineOnFiles, public UnitEngine {
 public:
  using EngineOnFiles::EngineOnFiles;

  absl::StatusOr<std::optional<UnitPlan>> PlanUnits(const PlanRequest& request) override {
    return SyntheticEngine().PlanUnits(request);
  }

  absl::StatusOr<std::unique_ptr<UnitPipeline>> BuildUnits(PipelineSpec spec,
                                                           UnitTask task) override {
    return SyntheticEngine().BuildUnits(std::move(spec), std::move(task));
  }
};

}  // namespace feedline::snapshot
