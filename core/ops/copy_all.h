#pragma once

#include <ballast/core/ops/launch.h>

namespace ballast::detail {

// If the int32 `condition` is undefined or not 0.
struct CopyAllIf {
  Tensors targets, sources;
  Tensor condition{};

  template <class Exec>
  void run() const;
};

}  // namespace ballast::detail

#ifdef BALLAST_KERNELS
#include <ballast/core/kernels/tensor_list.h>

namespace ballast::detail {

struct CopyBytesIf {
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
void CopyAllIf::run() const {
  map_list<Exec, uint8_t, 2>({targets, sources}, CopyBytesIf{read<int32_t>(condition)});
}

}  // namespace ballast::detail
#endif
