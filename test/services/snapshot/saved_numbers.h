#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "engine/synthetic/synthetic_engine.h"
#include "feedline/wire/snapshot.pb.h"
#include "feedline/wire/tensor.pb.h"
#include "services/snapshot/format/layout.h"
#include "services/snapshot/format/record_format.h"
#include "support/testing.h"

namespace feedline::snapshot {

inline wire::SnapshotRequest RequestFor(const SyntheticDataset& dataset, const std::string& path) {
  wire::SnapshotRequest request;
  request.mutable_dataset()->set_graph(dataset.ToGraph());
  request.set_path(path);
  request.mutable_metadata()->set_compression("SNAPPY");
  return request;
}

inline int64_t NumberInTensor(std::string_view serialized) {
  wire::Tensor tensor;
  int64_t number = 0;
  ABSL_CHECK(tensor.ParseFromString(serialized) &&
             tensor.tensor_content().size() == sizeof(number));
  std::memcpy(&number, tensor.tensor_content().data(), sizeof(number));
  return number;
}

// The sorted numbers of a synthetic dataset's elements, as a reader would find them now.
inline std::vector<int64_t> SavedNumbers(Files& files, const Layout& layout) {
  std::vector<int64_t> numbers;
  for (const std::string& name : Must(ListPublished(files, layout.Chunks()))) {
    const std::vector<std::string> records =
        Must(DecodeRecords(Must(files.Read(layout.Chunks() + "/" + name)), Codec::kSnappy));
    EXPECT_TRUE(name.ends_with(absl::StrCat("_", records.size() / 2))) << name;
    for (size_t i = 0; i < records.size(); i += 2) numbers.push_back(NumberInTensor(records[i]));
  }
  std::ranges::sort(numbers);
  return numbers;
}

}  // namespace feedline::snapshot
