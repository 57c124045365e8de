// collective owns barrier, broadcast, allgather and allreduce, which it runs on tagged messages of a queue of their
// own.
//
//   Topology      one member's neighbours: a tree within its node, and recursive doubling among the nodes' leaders
//   Schedule      the steps of one collective at one member: a send, a receive, and then a reduction
//   Group         a list of members, and its collectives, which it runs one after another
//   Collectives   a worker's groups, and the packets by which members tell each other of trouble
//
// A message's tag is its group and the number of its collective. Its immediate is a signature of the list and of the
// call, so a member that disagrees is noticed before its data is passed on. In every collective each member depends on
// all others. One that fails sends an abort to its neighbours, which then fail too.
#pragma once

#include "collective/collectives.hpp"
