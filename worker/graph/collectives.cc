#include "worker/graph/collectives.h"

#include <algorithm>
#include <tuple>

#include "kernels/ops/cast.h"
#include "kernels/ops/copy_columns.h"

namespace octet {
namespace {

using Piece = Routes::Piece;

// `own` is what the member has on this side, and `other` what all have on the other.
Routes::Side SideOf(const Distribution& own, const Distribution& other, int member) {
  const int members = static_cast<int>(own.columns.size());
  Routes::Side side = {!own.rows_split && other.rows_split ? members : 1};
  for (int peer = 0; peer < members; ++peer) {
    for (const Range& mine : own.columns[member]) {
      for (const Range& theirs : other.columns[peer]) {
        const Range common = mine.Within(theirs);
        if (common.count == 0) continue;
        side.pieces.push_back({side.shares > 1 ? peer : 0,
                               {CountBefore(own.columns[member], common.first), common.count},
                               peer});
      }
    }
  }
  std::ranges::sort(side.pieces, {}, [](const Piece& piece) {
    return std::tuple(piece.share, piece.columns.first, piece.member);
  });
  return side;
}

// Calls visit(pieces) for each run of those that are the same but for their member.
template <typename Visit>
void ForEachPlace(const Routes::Side& side, Visit visit) {
  for (auto first = side.pieces.begin(); first != side.pieces.end();) {
    const auto end = std::find_if(first, side.pieces.end(), [&](const Piece& piece) {
      return piece.share != first->share || piece.columns != first->columns;
    });
    visit(std::span(first, end));
    first = end;
  }
}

bool HasWholeRows(const Routes::Side& side, const Tensor& tensor) {
  return std::ranges::all_of(
      side.pieces, [&](const Piece& piece) { return piece.columns.count == tensor.cols; });
}

bool ArrivesInPlace(std::span<const Piece> terms, const Tensor& out) {
  return terms.size() == 1 && terms.front().columns.count == out.cols;
}

// Hands out matrices of one height from a buffer.
class Staging {
 public:
  Staging(const Tensor& buffer, int64_t rows) : buffer_(buffer), rows_(rows) {}

  Tensor Take(int64_t terms, int64_t width) {
    const Tensor taken = buffer_.Values(used_, terms * rows_ * width);
    used_ += taken.size();
    return taken.Shaped(terms * rows_, width);
  }

 private:
  Tensor buffer_;
  int64_t rows_;
  int64_t used_ = 0;
};

Routes Reversed(const Routes& routes) { return {routes.member, routes.received, routes.sent}; }

}  // namespace

Routes Routes::Between(const Distribution& from, const Distribution& to, int member) {
  return {member, SideOf(from, to, member), SideOf(to, from, member)};
}

void AllGatherRows::Backward(ops::Tape& tape) const {
  tape.Add(TransferOp(dimension, Reversed(*routes), tape.GradientOf(out.values), tape.Fresh(x)));
}

void AllGatherRows::RunOn(Backend& backend) const {
  if (!IsFp8(out.dtype())) return links->AllGather(dimension, x, out.values);
  if (out.fit_to != 0) {
    links->AllGather(dimension, x, staging);
    return backend.Run(ops::Cast{staging, out});
  }
  const Tensor own = out.values.Rows(routes->member * x.rows, x.rows);
  backend.Run(ops::Cast{x, {.values = own, .scale = out.scale}});
  links->AllGather(dimension, own, out.values);
  if (out.transposed) backend.Run(ops::TransposeFp8{out.values, out.transposed});
}

bool Redistribute::is_reduce_scatter() const {
  return routes->sent.shares > 1 && HasWholeRows(routes->received, out);
}

const char* Redistribute::name() const {
  if (half == Half::kFinish) return "wait for transfer";
  return is_reduce_scatter() ? "reduce-scatter" : "all-to-all";
}

void Redistribute::Backward(ops::Tape& tape) const {
  tape.Add(TransferOp(dimension, Reversed(*routes), tape.GradientOf(out), tape.Fresh(x)));
}

int64_t Redistribute::OutgoingWidth() const {
  int64_t width = 0;
  ForEachPlace(routes->sent, [&](std::span<const Piece> copies) {
    if (const int64_t count = copies.front().columns.count; count != x.cols) width += count;
  });
  return width;
}

int64_t Redistribute::IncomingWidth() const {
  int64_t width = 0;
  ForEachPlace(routes->received, [&](std::span<const Piece> terms) {
    if (!ArrivesInPlace(terms, out)) width += std::ssize(terms) * terms.front().columns.count;
  });
  return width;
}

int64_t Redistribute::BytesSent() const {
  int64_t width = 0;
  for (const Piece& piece : routes->sent.pieces)
    width += piece.member == routes->member ? 0 : piece.columns.count;
  return width * SizeOf(x.dtype);
}

void Redistribute::RunOn(Backend& backend) const {
  const int64_t rows = x.rows / routes->sent.shares;
  std::vector<PeerMessage> received;
  std::vector<ops::CopyColumns> unpacking;
  Staging arrivals(incoming, rows);
  ForEachPlace(routes->received, [&](std::span<const Piece> terms) {
    const Range& columns = terms.front().columns;
    Tensor place = out.Rows(terms.front().share * rows, rows);
    if (!ArrivesInPlace(terms, out)) {
      unpacking.push_back({arrivals.Take(std::ssize(terms), columns.count),
                           0,
                           {place},
                           columns.first,
                           columns.count});
      place = unpacking.back().source;
    }
    for (int64_t term = 0; term < std::ssize(terms); ++term) {
      const Tensor message = place.Rows(term * rows, rows);
      received.push_back({terms[term].member, message.data, message.bytes()});
    }
  });

  if (half != Half::kFinish) {
    std::vector<PeerMessage> sent;
    Staging departures(outgoing, rows);
    ForEachPlace(routes->sent, [&](std::span<const Piece> copies) {
      const Range& columns = copies.front().columns;
      Tensor message = x.Rows(copies.front().share * rows, rows);
      if (columns.count != x.cols) {
        const Tensor packed = departures.Take(1, columns.count);
        backend.Run(ops::CopyColumns{message, columns.first, {packed}, 0, columns.count});
        message = packed;
      }
      for (const Piece& copy : copies) sent.push_back({copy.member, message.data, message.bytes()});
    });
    links->Start(dimension,
                 is_reduce_scatter() ? Collective::kReduceScatter : Collective::kAllToAll, sent,
                 received);
  }
  if (half == Half::kStart) return;
  links->Await(dimension);
  for (const ops::CopyColumns& copy : unpacking) backend.Run(copy);
}

ops::AnyOp TransferOp(Dimension dimension, Routes routes, const Tensor& x, const Tensor& out) {
  const bool gathers = routes.received.shares > 1 && HasWholeRows(routes.sent, x);
  auto shared = std::make_shared<const Routes>(std::move(routes));
  if (gathers) return AllGatherRows{dimension, std::move(shared), x, {out}};
  return Redistribute{dimension, std::move(shared), x, out};
}

}  // namespace octet
