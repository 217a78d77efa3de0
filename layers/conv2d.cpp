#include <ballast/autograd/detail/options.h>
#include <ballast/core/detail/check.h>
#include <ballast/layers/conv2d.h>
#include <ballast/layers/init.h>

namespace ballast {

using namespace detail;

Conv2d::Conv2d(int64_t in_channels, int64_t out_channels, Size2 kernel_size, const Conv2dOptions& options)
    : options_(options) {
  check_options("Conv2d", options);
  expect_extent("Conv2d", "kernel size", kernel_size, 1);
  expect(in_channels > 0 && out_channels > 0 && in_channels % options.groups == 0 &&
             out_channels % options.groups == 0,
         "Conv2d", "expected positive channel counts that divide into ", options.groups, " group(s), got ",
         in_channels, " and ", out_channels);
  weight = empty({out_channels, in_channels / options.groups, kernel_size.height, kernel_size.width})
               .requires_grad_();
  if (options.bias) bias = empty({out_channels}).requires_grad_();
  Conv2d::initialize();
}

void Conv2d::members(Members& list) {
  list.parameter("weight", weight);
  list.parameter("bias", bias);
}

void Conv2d::initialize() { fan_in_uniform_(weight, bias); }

}  // namespace ballast
