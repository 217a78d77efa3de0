#pragma once

#include <ballast/core/backend/gradients.h>
#include <ballast/core/kernels/tensor_list.h>

namespace ballast::detail {

// In double, so that finite float32 values always have a finite sum.
template <class A>
struct PieceSquares {
  static constexpr int64_t kPiece = 4096;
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

struct CopyIf {
  static constexpr unsigned kWritten = 1;
  const int32_t* condition;

  struct Element {
    bool idle;
    BALLAST_INLINE void operator()(uint8_t (&values)[2]) const { values[0] = values[1]; }
  };
  BALLAST_INLINE Element prepare(const TensorList<uint8_t, 2>::Row& /*row*/) const {
    return {condition != nullptr && *condition == 0};
  }
};

template <class Exec>
struct GradientKernels final : GradientBackend {
  Tensor squares(const Tensors& tensors) const override {
    constexpr int64_t kPiece = PieceSquares<float>::kPiece;
    int64_t pieces = 0;
    for (const Tensor& x : tensors) pieces += ceil_div(x.numel(), kPiece);
    Tensor sums = empty({pieces}, {DType::Float64, tensors[0].device()});
    with_wide_type(tensors[0].dtype(), [&]<class A>(A) {
      double* next = write<double>(sums);
      TensorList<A, 1>::over({tensors}, 0, kPiece, [&](const TensorList<A, 1>& list) {
        Exec::for_each_team(list.pieces, kPiece, PieceSquares<A>{next, list});
        next += list.pieces;
      });
    });
    return sums;
  }

  void judge(const GradientVerdict& v) const override {
    Exec::for_each(1, Judge{read<double>(v.squares), write<double>(v.norm), write<double>(v.factor),
                            write<double>(v.scaler), write<int32_t>(v.skip), v.max_norm, v.growth, v.backoff,
                            v.growth_interval});
  }

  void scale(const Tensors& tensors, const Tensor& factor) const override {
    with_wide_type(tensors[0].dtype(),
                   [&]<class A>(A) { map_list<Exec, A, 1>({tensors}, ScaleBy<A>{read<double>(factor)}); });
  }

  void copy_if(const Tensors& targets, const Tensors& sources, const Tensor& condition) const override {
    map_list<Exec, uint8_t, 2>({targets, sources}, CopyIf{read<int32_t>(condition)});
  }
};

}  // namespace ballast::detail
