#pragma once

#include <cstddef>

#include "feedline/service.h"
#include "feedline/wire/cluster.pb.h"
#include "feedline/wire/common.pb.h"

// The gRPC methods of the rendezvous, which proto/feedline/wire/cluster.proto describes.
namespace feedline::methods {

inline constexpr size_t kMaxClusterRequestBytes = size_t{128} << 10U;

inline constexpr Method<wire::Empty, wire::ClusterDescription> kDescribeCluster{
    "/feedline.Cluster/DescribeCluster", kMaxClusterRequestBytes};
inline constexpr Method<wire::RegisterTaskRequest, wire::RegisterTaskResponse> kRegisterTask{
    "/feedline.Cluster/RegisterTask", kMaxClusterRequestBytes};
inline constexpr Method<wire::GetClusterSpecRequest, wire::GetClusterSpecResponse> kGetClusterSpec{
    "/feedline.Cluster/GetClusterSpec", kMaxClusterRequestBytes};

}  // namespace feedline::methods
