#include <ballast/core/detail/check.h>
#include <ballast/layers/init.h>
#include <ballast/layers/linear.h>

namespace ballast {

Linear::Linear(int64_t in_features, int64_t out_features, const LinearOptions& options) {
  detail::expect(in_features > 0 && out_features > 0, "Linear", "expected positive sizes, got ", in_features,
                 " and ", out_features);
  weight = empty({out_features, in_features}).requires_grad_();
  if (options.bias) bias = empty({out_features}).requires_grad_();
  Linear::initialize();
}

void Linear::members(Members& list) {
  list.parameter("weight", weight);
  list.parameter("bias", bias);
}

void Linear::initialize() { fan_in_uniform_(weight, bias); }

}  // namespace ballast
