#include <google/protobuf/text_format.h>

#include <random>

#include "absl/strings/escaping.h"
#include "feedline/stored/snapshot.pb.h"
#include "services/snapshot/format/snapshot_folder.h"
#include "services/snapshot/memory_files.h"
#include "services/snapshot/saved_numbers.h"
#include "services/snapshot/writer/chunk_writer.h"

namespace feedline::snapshot {
namespace {

constexpr std::array kCodecs = {Codec::kNone, Codec::kSnappy, Codec::kGzip, Codec::kZlib};

std::string Noise(size_t size) {
  return SyntheticDataset{.element_bytes = static_cast<int64_t>(size), .compressibility = 0.5}
      .Payload();
}

TEST(RecordFormatTest, RecordsSurviveEachCodecWhereverTheBlocksEnd) {
  for (const Codec codec : kCodecs) {
    for (const size_t size : {size_t{0}, kBlockBytes - 33, kBlockBytes - 32, 2 * kBlockBytes}) {
      const std::vector<std::string> records = {Noise(size), ""};
      EXPECT_TRUE(Must(DecodeRecords(EncodeRecords(records, codec), codec)) == records);
    }
  }
}

TEST(RecordFormatTest, ACutOrAChangedByteNeverPassesForOtherRecords) {
  const std::vector<std::string> records = {"a record that says little, says little"};
  for (const Codec codec : kCodecs) {
    const std::string file = EncodeRecords(records, codec);
    for (size_t i = 1; i < file.size(); ++i) {
      EXPECT_TRUE(Fails(DecodeRecords(file.substr(0, i), codec), Code::kDataLoss));
      std::string changed = file;
      changed[i] = static_cast<char>(~changed[i]);
      EXPECT_EQ(DecodeRecords(changed, codec).value_or(records), records);
    }
  }
}

TEST(ChunkWriterTest, HelpersKeepTheOrderAndFilesEndAtTheLimit) {
  const std::string payload = Noise(100'000);
  for (const Codec codec : kCodecs) {
    MemoryFiles files(std::make_shared<MemoryDisk>());
    ChunkWriter writer(files, {"/chunk_", codec, 950'000, /*helpers=*/3});
    for (int64_t i = 0; i < 25; ++i) {
      const std::string_view number(reinterpret_cast<const char*>(&i), sizeof(i));
      ASSERT_TRUE(IsOk(writer.Add(
          {{{wire::DT_INT64, {}, {number}}, {wire::DT_UINT8, {std::ssize(payload)}, {payload}}}})));
    }
    int64_t next = 0;
    for (const StagedChunk& chunk : Must(writer.Flush())) {
      EXPECT_EQ(chunk.elements, next < 20 ? 10 : 5);
      EXPECT_EQ(chunk.bytes, Must(files.Size(chunk.path)));
      const auto records = Must(DecodeRecords(Must(files.Read(chunk.path)), codec));
      for (size_t i = 0; i < records.size(); i += 2) EXPECT_EQ(NumberInTensor(records[i]), next++);
    }
    EXPECT_EQ(next, 25);
    EXPECT_THAT(Must(writer.Flush()), testing::IsEmpty());
  }
}

TEST(ChunkWriterTest, AFullDiskIsReported) {
  MemoryFiles files(std::make_shared<MemoryDisk>());
  files.before_each = [](const std::string&) { return absl::ResourceExhaustedError("full"); };
  ChunkWriter writer(files, {.prefix = "/chunk_", .helpers = 2});
  const std::string payload = Noise(40 * kBlockBytes);
  EXPECT_TRUE(Fails(writer.Add({{{wire::DT_UINT8, {std::ssize(payload)}, {payload}}}}),
                    Code::kResourceExhausted));
  EXPECT_TRUE(Fails(writer.Flush(), Code::kResourceExhausted));
}

// The bytes are in users' files. If this fails, a field has changed its number or its type.
void ExpectStoredAs(google::protobuf::Message&& message, const std::string& text,
                    std::string_view hex) {
  ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message));
  EXPECT_EQ(absl::BytesToHexString(message.SerializeAsString()), hex);
}

TEST(StoredFormatTest, VersionOneKeepsItsBytes) {
  ExpectStoredAs(stored::Snapshot(), R"(
      status { path: "p" state: FAILED note: "n" streams_open: 4 streams_done: 5 splits_dealt: 6
               splits_total: 7 elements: 8 bytes: 9 error_code: 10 }
      accepted: true fingerprint: 3 metadata { element_spec: "e" compression: "c" } crashes: 5
      taken_over: true owes_error_file: true sequence: 8 streams { streams { index: 1 state: DONE } }
      )",
                 "0a160a017010021a016e200428053006380740084809500a"
                 "100119030000000000000022060a016512016328053001380140084a060a0408011004");
  ExpectStoredAs(stored::SnapshotDeals(), R"(
      deals { stream: 1 source: 2 pass: 3 local_index: 4 global_index: 5 split: "s" }
      format_version: 1
      )",
                 "0a0d080110021803200428053201731001");
}

TEST(StoredFormatTest, VersionTwoKeepsItsBytes) {
  ExpectStoredAs(stored::SnapshotTerms(), "format_version: 2 terms { epoch: 3 }", "080212021003");
  ExpectStoredAs(stored::SnapshotLedger(), R"(
      records { key: "k" value { holder { task_id: 1 } } }
      streams { key: 7 value { announced_task: 1 started_task: 2 running: true worker_uid: 4 } }
      last_task: 3
      )",
                 "0a090a016b12041a020801120c0807120808011002180120041803");
}

}  // namespace
}  // namespace feedline::snapshot
