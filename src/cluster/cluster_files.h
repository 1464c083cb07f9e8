#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "cluster/cluster_json.h"
#include "reactor/net/address.h"

// The files through which tasks learn of each other. All of this blocks on the disk.
namespace feedline {

// As ParseTfConfig. Errors leave the path to the caller.
absl::StatusOr<TfConfig> ReadClusterFile(const std::string& path);

// An address file is one line, HOST:PORT, which any trainer can dial. The id of its cluster is in a
// file beside it, whose name adds ".id". UNAVAILABLE means that there may be one later.
absl::StatusOr<HostPort> ReadAddressFile(const std::string& path);

// Empty if the address file at `path` has no id beside it.
std::string ReadClusterId(const std::string& path);

// Readers see the old address or the new, and never a part. It makes the folder if need be, and
// refuses to replace anything but an address file.
absl::Status WriteAddressFile(const std::string& path, const HostPort& address);

// Removes the file, unless another address has taken the place of `address`. The id stays, so that
// the next dispatcher with this file is of the same cluster.
void WithdrawAddressFile(const std::string& path, const HostPort& address);

}  // namespace feedline
