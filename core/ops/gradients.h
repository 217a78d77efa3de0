#pragma once

#include <ballast/core/ops/launch.h>

namespace ballast::detail {

// What to do with gradients whose squared norm is known.
struct JudgeGradients {
  Tensor squares{};  // float64 []
  Tensor norm{};     // float64 []: written, without the loss scale
  Tensor factor{};   // float64 []: written; it removes the loss scale, and clips
  double max_norm;   // may be infinite
  Tensor scaler{};   // float64 [3]: the loss scale, the steps since it changed, and the steps skipped in all
  Tensor skip{};     // int32 []: written, with a scaler
  double growth = 0;
  double backoff = 0;
  double growth_interval = 0;

  template <class Exec>
  void run() const;
};

// The sums of the squares of fixed pieces of the tensors, which are all float32 or all float64.
struct PieceSquares {
  static constexpr int64_t kPiece = 4096;
  Tensor sums;  // float64, with room for the pieces of all tensors
  Tensors tensors;

  template <class Exec>
  void run() const;
};

struct ScaleAll {
  Tensors tensors;  // all float32 or all float64
  Tensor factor;

  template <class Exec>
  void run() const;
};

}  // namespace ballast::detail

#ifdef BALLAST_KERNELS
#include <ballast/core/kernels/tensor_list.h>

namespace ballast::detail {

// In double, so that finite float32 values always have a finite sum.
template <class A>
struct SquaresOfPiece {
  static constexpr int64_t kPiece = PieceSquares::kPiece;
  double* sums;
  TensorList<A, 1> list;

  template <class Team>
  BALLAST_INLINE void operator()(int64_t piece, const Team& team) const {
    const auto& row = list.row_of(piece);
    const int64_t first = (piece - row.first_piece) * kPiece;
    double total = 0;
    for (int64_t i = first + team.rank; i < lesser(first + kPiece, row.count); i += team.size) {
      const double value = row.at[0][i];
      total += value * value;
    }
    total = team.reduce(total, Plus{});
    if (team.rank == 0) sums[piece] = total;
  }
};

struct Judge {
  const double* squares;
  double* norm;
  double* factor;
  double* scaler;
  int32_t* skip;
  double max_norm, growth, backoff, growth_interval;

  BALLAST_INLINE void operator()(int64_t /*only*/) const {
    const double scale = scaler != nullptr ? scaler[0] : 1;
    *norm = std::sqrt(*squares) / scale;
    *factor = lesser(1.0, max_norm / (*norm + 1e-6)) / scale;
    if (scaler == nullptr) return;
    *skip = std::isfinite(*norm) ? 0 : 1;
    scaler[2] += *skip;
    if (*skip == 0 && ++scaler[1] < growth_interval) return;
    // Within these bounds the scale stays a normal float32, however long steps fail or succeed.
    scaler[0] = lesser(greater(scale * (*skip != 0 ? backoff : growth), 0x1p-24), 0x1p64);
    scaler[1] = 0;
  }
};

template <class A>
struct ScaleBy {
  static constexpr unsigned kWritten = 1;
  const double* factor;

  struct Element {
    bool idle;
    A factor;
    BALLAST_INLINE void operator()(A (&values)[1]) const { values[0] *= factor; }
  };
  BALLAST_INLINE Element prepare(const typename TensorList<A, 1>::Row& /*row*/) const {
    return {*factor == 1, A(*factor)};
  }
};

template <class Exec>
void PieceSquares::run() const {
  with_wide_type(tensors[0].dtype(), [&]<class A>(A) {
    double* next = write<double>(sums);
    TensorList<A, 1>::over({tensors}, 0, kPiece, [&](const TensorList<A, 1>& list) {
      Exec::for_each_team(list.pieces, kPiece, SquaresOfPiece<A>{next, list});
      next += list.pieces;
    });
  });
}

template <class Exec>
void JudgeGradients::run() const {
  Exec::for_each(
      1, Judge{read<double>(squares), write<double>(norm), write<double>(factor), write<double>(scaler),
               write<int32_t>(skip), max_norm, growth, backoff, growth_interval});
}

template <class Exec>
void ScaleAll::run() const {
  with_wide_type(tensors[0].dtype(),
                 [&]<class A>(A) { map_list<Exec, A, 1>({tensors}, ScaleBy<A>{read<double>(factor)}); });
}

}  // namespace ballast::detail
#endif
