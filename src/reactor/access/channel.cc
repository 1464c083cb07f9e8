#include "feedline/channel.h"

#include <utility>

#include "reactor/access/credentials.h"
#include "reactor/access/route.h"
#include "reactor/macros.h"
#include "reactor/net/address.h"

namespace feedline {

absl::StatusOr<Channel> NewChannel(const std::string& address, const Security& security) {
  FL_ASSIGN_OR_RETURN(const HostPort server, ParseServiceAddress("address", address));
  FL_ASSIGN_OR_RETURN(const Credentials credentials,
                      Credentials::Load(security, Credentials::Role::kClient));
  return credentials.Connect(server.ToString());
}

Channel WrapChannel(std::shared_ptr<grpc::Channel> channel) {
  return channel == nullptr ? nullptr : std::make_shared<Route>(std::move(channel));
}

}  // namespace feedline
