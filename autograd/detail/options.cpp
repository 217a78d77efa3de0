#include <ballast/autograd/detail/options.h>
#include <ballast/core/detail/check.h>

#include <algorithm>

namespace ballast::detail {

void expect_extent(const char* op, const char* role, Size2 size, int64_t least) {
  expect(std::min(size.height, size.width) >= least && std::max(size.height, size.width) <= 1 << 28, op,
         "expected a ", role, " of ", least, " to 2^28, got ", size);
}

void check_images(const char* op, const Tensor& x) {
  expect_floating(op, "input", x);
  expect(x.rank() == 4, op, "expected an input [N, C, H, W], got ", x.shape());
  expect_extent(op, "map size", {x.size(2), x.size(3)}, 1);
}

}  // namespace ballast::detail
