#pragma once

#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "feedline/client.h"
#include "support/test_cluster.h"

namespace feedline {

inline int64_t NumberOf(const Tensors& element) {
  int64_t number = 0;
  std::memcpy(&number, std::string(element.front().data).data(), sizeof(number));
  return number;
}

// Nothing at the end.
inline std::optional<Tensors> NextElement(Reader& reader) {
  Tensors element;
  const Reader::Step step = Must(reader.Next(element, absl::Minutes(1)));
  ABSL_CHECK(step != Reader::Step::kNotYet);
  return step == Reader::Step::kEnd ? std::nullopt : std::optional(std::move(element));
}

inline void ReadInto(std::vector<int64_t>& seen, Reader& reader, size_t most = SIZE_MAX) {
  for (std::optional<Tensors> element; most-- > 0 && (element = NextElement(reader));)
    seen.push_back(NumberOf(*element));
}

inline std::vector<int64_t> ReadAll(Reader& reader, size_t most = SIZE_MAX) {
  std::vector<int64_t> seen;
  ReadInto(seen, reader, most);
  return seen;
}

inline absl::Status NextError(Reader& reader) {
  Tensors element;
  return reader.Next(element, absl::Minutes(1)).status();
}

class ClientFixture : public testing::Test {
 protected:
  ReadOptions Job(const SyntheticDataset& dataset, const std::string& transport = "auto") {
    return {.dataset_id = cluster.Register(dataset),
            .sharding = ShardingPolicy::kDynamic,
            .job_name = "shared",
            .transport = transport};
  }

  std::unique_ptr<Reader> Open(const ReadOptions& options) { return Must(client->Read(options)); }

  TestCluster cluster;
  const std::unique_ptr<Client> client = Must(NewClient({cluster.dispatcher().BoundAddress()}));
};

}  // namespace feedline
