#pragma once

#include "feedline/wire/snapshot.pb.h"
#include "feedline/wire/snapshot_status.pb.h"
#include "transfer/methods.h"

// The gRPC methods for snapshots: first TensorFlow's, and then Feedline's own.
namespace feedline::methods {

inline constexpr Method<wire::SnapshotRequest, wire::Empty> kSnapshot{
    "/tensorflow.data.DispatcherService/Snapshot", kMaxGraphRequestBytes};
inline constexpr Method<wire::GetSnapshotSplitRequest, wire::GetSnapshotSplitResponse>
    kGetSnapshotSplit{"/tensorflow.data.DispatcherService/GetSnapshotSplit"};
inline constexpr Method<wire::SnapshotPath, wire::GetSnapshotStreamsResponse> kGetSnapshotStreams{
    "/tensorflow.data.DispatcherService/GetSnapshotStreams"};
inline constexpr Method<wire::Empty, wire::GetSnapshotTaskProgressesResponse>
    kGetSnapshotTaskProgresses{"/tensorflow.data.WorkerService/GetSnapshotTaskProgresses"};

inline constexpr Method<wire::SnapshotLedgerRequest, wire::SnapshotLedgerResponse>
    kUseSnapshotLedger{"/feedline.DispatcherExtension/UseSnapshotLedger"};
inline constexpr Method<wire::SyncSnapshotSplitsRequest, wire::Empty> kSyncSnapshotSplits{
    "/feedline.DispatcherExtension/SyncSnapshotSplits"};
inline constexpr Method<wire::SnapshotPath, wire::SnapshotStatus> kDescribeSnapshot{
    "/feedline.DispatcherExtension/DescribeSnapshot"};
inline constexpr Method<wire::SnapshotPath, wire::Empty> kCancelSnapshot{
    "/feedline.DispatcherExtension/CancelSnapshot"};

}  // namespace feedline::methods
