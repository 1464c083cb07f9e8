#pragma once

#include <string>

#include "feedline/wire/graph.pb.h"

namespace feedline {

// Digests of what a dataset's graph computes, in hexadecimal. They leave out the names that
// TensorFlow makes up while it traces, which differ from one process to the next.
struct Fingerprints {
  // If these are equal, either graph can stand for the other.
  std::string exact;
  // Like `exact`, but it also leaves out what differs between the ranks or the runs of one
  // unchanged program. That is seeds, the state of random generators, and a cycle_length, whose
  // default is the number of cores.
  std::string unseeded;
};

// Takes time in proportion to the graph's size, and no copy of its constants.
Fingerprints FingerprintGraph(wire::GraphDef graph);

}  // namespace feedline
