#include <ballast/core/base/parallel.h>
#include <ballast/core/cpu/float_map.h>
#include <ballast/core/cpu/simd.h>
#include <ballast/core/kernels/number.h>

namespace ballast::detail {
namespace {

template <class To, class From>
void convert_block(To* to, const From* from, int64_t count) {
  vectorized<float>([=] {
    BALLAST_SIMD
    for (int64_t i = 0; i < count; ++i) to[i] = convert<To>(from[i]);
  });
}

}  // namespace

void map_as_floats(DType dtype, int64_t count, void* out, const void* left, const void* right, FloatLoop loop,
                   const void* state) {
  in_parallel(count, count >= kParallelElements, [&](int64_t first, int64_t last) {
    const auto map = [&]<class T>(T) {
      T* to = static_cast<T*>(out);
      const T* x = static_cast<const T*>(left);
      const T* y = right != nullptr ? static_cast<const T*>(right) : x;
      if constexpr (std::is_same_v<T, float>) {
        loop(state, last - first, to + first, x + first, y + first);
      } else {
        constexpr int64_t kBlockLength = 1024;
        alignas(64) float blocks[2][kBlockLength];
        for (int64_t at = first; at < last; at += kBlockLength) {
          const int64_t length = lesser(kBlockLength, last - at);
          convert_block(blocks[0], x + at, length);
          if (right != nullptr) convert_block(blocks[1], y + at, length);
          loop(state, length, blocks[0], blocks[0], blocks[right != nullptr ? 1 : 0]);
          convert_block(to + at, blocks[0], length);
        }
      }
    };
    dtype == DType::Float32 ? map(float{}) : dtype == DType::Float16 ? map(Float16{}) : map(BFloat16{});
  });
}

}  // namespace ballast::detail
