#pragma once

#include <memory>
#include <vector>

#include "kernels/ops/op.h"
#include "worker/graph/mesh_links.h"
#include "worker/graph/slice.h"

// The ops that move activations between the ranks of a group. Each is linear, so its backward rule
// is the same transfer the other way round, with a sum wherever forward made copies.

namespace octet {

// Which part of an activation each member of a group has.
struct Distribution {
  // Each has its own share of the rows, or else all of them.
  bool rows_split = true;
  // By member. Two members' ranges are the same or have nothing in common.
  std::vector<Ranges> columns;

  bool operator==(const Distribution&) const = default;
};

// What one member sends and receives on the way from one distribution to another.
struct Routes {
  // Some columns of one share of the rows, as this member's own tensor counts both.
  struct Piece {
    int share = 0;
    Range columns;
    int member = 0;
  };
  // Pieces that are the same but for their member follow each other.
  struct Side {
    int shares = 1;
    std::vector<Piece> pieces;
  };

  static Routes Between(const Distribution& from, const Distribution& to, int member);

  int member = 0;
  Side sent;
  Side received;
};

// out = the rows of all members, one share below the other
struct AllGatherRows {
  Dimension dimension = Dimension::kTensor;
  std::shared_ptr<const Routes> routes;
  Tensor x;
  Operand out;
  // As `out`, in the format of `x`. FP8 needs it while the members have no scale in common.
  Tensor staging;
  MeshLinks* links = nullptr;

  static bool is_cheap() { return true; }
  static const char* name() { return "all-gather"; }
  void Operands(ops::OperandVisitor& visitor) {
    visitor.Links(links);
    visitor.Read(x);
    visitor.Write(out, staging);
  }
  void Backward(ops::Tape& tape) const;
  void RunOn(Backend& backend) const;

  // For each row of `x`.
  int64_t BytesSent() const { return (routes->received.shares - 1) * x.cols * SizeOf(out.dtype()); }
};

// Takes `x` to another distribution. What several members send to one place is summed.
struct Redistribute {
  // An op that is done in two halves lets others run between them.
  enum class Half : uint8_t { kBoth, kStart, kFinish };

  Dimension dimension = Dimension::kTensor;
  std::shared_ptr<const Routes> routes;
  Tensor x;
  Tensor out;
  // For the pieces that cannot travel from where they are, or to where they belong.
  Tensor outgoing;
  Tensor incoming;
  Half half = Half::kBoth;
  MeshLinks* links = nullptr;

  const char* name() const;
  void Operands(ops::OperandVisitor& visitor) {
    visitor.Links(links);
    visitor.Read(x);
    visitor.Write(out, outgoing, incoming);
  }
  void Backward(ops::Tape& tape) const;
  void RunOn(Backend& backend) const;

  bool is_reduce_scatter() const;
  // These are for each row of one share.
  int64_t OutgoingWidth() const;
  int64_t IncomingWidth() const;
  int64_t BytesSent() const;
};

// Whichever of the two takes these routes.
ops::AnyOp TransferOp(Dimension dimension, Routes routes, const Tensor& x, const Tensor& out);

}  // namespace octet
