#include "ops/conv/pieces.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace halfulp {
namespace {

// The terms that fall within [0, extent) for at least one of these results.
Range terms_within(const Piece& piece, Range results, int64_t extent) {
  const int64_t least = -(piece.origin + (results.end - 1) * piece.result_step);
  const int64_t most = extent - 1 - (piece.origin + results.begin * piece.result_step);
  const int64_t step = piece.term_step;
  const Range terms =
      intersect({0, piece.terms.count},
                step > 0 ? Range{ceil_div(least, step), floor_div(most, step) + 1}
                         : Range{ceil_div(-most, -step), floor_div(-least, -step) + 1});
  return terms.empty() ? Range{} : terms;
}

Piece part_of(Piece piece, Range results, Range terms) {
  piece.origin += results.begin * piece.result_step + terms.begin * piece.term_step;
  piece.results = {piece.results[results.begin], results.size(), piece.results.step};
  piece.terms = {piece.terms[terms.begin], terms.size(), piece.terms.step};
  return piece;
}

// Drops the terms that are in the padding for every result, as in a kernel larger than the image.
Piece trimmed(const Piece& piece, int64_t extent) {
  const Range all{0, piece.results.count};
  return part_of(piece, all, terms_within(piece, all, extent));
}

bool is_next_phase(const Piece& piece, const Piece& next) {
  if (next.results.count != piece.results.count || next.terms.count != piece.terms.count) {
    return false;
  }
  return next.terms.count == 0 ||
         (next.origin == piece.origin && next.terms.first == piece.terms.first + piece.phases);
}

}  // namespace

bool Piece::stays_within(int64_t extent) const {
  const int64_t reach = (terms.count - 1) * term_step;
  const int64_t last = origin + (results.count - 1) * result_step;
  return terms.count == 0 ||
         (origin + std::min<int64_t>(reach, 0) >= 0 && last + std::max<int64_t>(reach, 0) < extent);
}

void visit_pieces_of_features(const ConvAxis& axis, VisitPiece visit) {
  visit(trimmed({{0, axis.features}, {0, axis.taps}, -axis.before, axis.stride, axis.dilation},
                axis.image));
}

void visit_pieces_of_weight(const ConvAxis& axis, VisitPiece visit) {
  visit(trimmed({{0, axis.taps}, {0, axis.features}, -axis.before, axis.dilation, axis.stride},
                axis.image));
}

// Position p of the image meets tap t only if the stride divides p + before - t * dilation. So the
// positions with the same remainder, or phase, share their taps, and no zeros are multiplied.
void visit_pieces_of_image(const ConvAxis& axis, VisitPiece visit) {
  const int64_t common = std::gcd(axis.stride, axis.dilation);
  const int64_t tap_step = axis.stride / common;
  const int64_t inverse = modular_inverse(axis.dilation / common, tap_step);
  const auto piece_of = [&](int64_t phase) {
    const int64_t reach = phase + axis.before;
    const int64_t tap =
        std::min(reach % common == 0 ? reach / common % tap_step * inverse % tap_step : axis.taps,
                 axis.taps);
    return trimmed({.results = {phase, ceil_div(axis.image - phase, axis.stride), axis.stride},
                    .terms = {tap, ceil_div(axis.taps - tap, tap_step), tap_step},
                    .origin = (reach - tap * axis.dilation) / axis.stride,
                    .result_step = 1,
                    .term_step = -axis.dilation / common},
                   axis.features);
  };
  Piece piece = piece_of(0);
  for (int64_t phase = 1; phase < std::min(axis.stride, axis.image); ++phase) {
    const Piece next = piece_of(phase);
    if (is_next_phase(piece, next)) {
      ++piece.phases;
    } else {
      visit(std::exchange(piece, next));
    }
  }
  visit(piece);
}

void visit_without_padding(const Piece& piece, int64_t extent, VisitPiece visit) {
  const auto terms_of = [&](int64_t j) { return terms_within(piece, {j, j + 1}, extent); };
  for (int64_t begin = 0, end = 0; begin < piece.results.count; begin = end) {
    const Range terms = terms_of(begin);
    while (end < piece.results.count && terms_of(end) == terms) ++end;
    visit(part_of(piece, {begin, end}, terms));
  }
}

}  // namespace halfulp
