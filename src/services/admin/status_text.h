#pragma once

#include <string>

#include "feedline/wire/catalog.pb.h"
#include "feedline/wire/status.pb.h"

namespace feedline {

// For a terminal. Long lists are cut, with the troubled entries first.
std::string StatusAsText(const wire::ClusterStatus& status);

// Every entry, in tables. Names are cut, so scripts should use the JSON.
std::string CatalogAsText(const wire::Catalog& catalog);

}  // namespace feedline
