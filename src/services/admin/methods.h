#pragma once

#include "feedline/service.h"
#include "feedline/wire/common.pb.h"
#include "feedline/wire/standard.pb.h"
#include "feedline/wire/status.pb.h"
#include "services/common/limits.h"

namespace feedline::methods {

inline constexpr Method<wire::Empty, wire::ClusterStatus> kGetStatus{"/feedline.Admin/GetStatus"};

inline constexpr size_t kMaxStandardRequestBytes = 4096;
inline constexpr Method<wire::HealthCheckRequest, wire::HealthCheckResponse> kCheckHealth{
    "/grpc.health.v1.Health/Check", kMaxStandardRequestBytes};
inline constexpr ServerStreamingMethod<wire::HealthCheckRequest, wire::HealthCheckResponse>
    kWatchHealth{"/grpc.health.v1.Health/Watch",
                 kMaxStandardRequestBytes,
                 {.max_unsent_bytes = 4096, .max_streams = limits::kWatchers}};

using ReflectionMethod = BidiStreamingMethod<wire::ReflectionRequest, wire::ReflectionResponse>;
inline constexpr ReflectionMethod kReflect{
    "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", kMaxStandardRequestBytes};
// Older tools use this one.
inline constexpr ReflectionMethod kReflectAlpha{
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", kMaxStandardRequestBytes};

}  // namespace feedline::methods
