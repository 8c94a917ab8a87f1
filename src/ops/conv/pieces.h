#pragma once

#include <cstdint>

#include "cpu/function_ref.h"
#include "numeric/integer.h"
#include "ops/conv/plan.h"

namespace halfulp {

// Some results along one spatial axis, whose sums all have the same form. For its j-th result and
// its u-th term, a piece reads the windowed factor at origin + j * result_step + u * term_step, and
// the other factor at terms[u].
//
// A piece with several phases stands for as many pieces. They read the windowed factor alike.
// Phase p writes results[j] + p, and reads the other factor at terms[u] + p.
struct Piece {
  Progression results;
  Progression terms;
  int64_t origin = 0;
  int64_t result_step = 0;
  int64_t term_step = 0;
  int64_t phases = 1;

  // Whether it reads only within [0, extent).
  [[nodiscard]] bool stays_within(int64_t extent) const;
};

using VisitPiece = cpu::FunctionRef<void(const Piece&)>;

// Each of these covers one of the three arrays of a convolution, given the other two. The image is
// the windowed factor for the features and the weight, and the features are for the image.
void visit_pieces_of_features(const ConvAxis& axis, VisitPiece visit);
void visit_pieces_of_image(const ConvAxis& axis, VisitPiece visit);
void visit_pieces_of_weight(const ConvAxis& axis, VisitPiece visit);

// Covers a piece with smaller ones that have no terms in the padding.
void visit_without_padding(const Piece& piece, int64_t extent, VisitPiece visit);

}  // namespace halfulp
