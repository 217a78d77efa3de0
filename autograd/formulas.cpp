// The public function of each row of BALLAST_PUBLIC_FORMULAS and BALLAST_SELDOM_FORMULAS.
#include <ballast/autograd/activations.h>
#include <ballast/autograd/arithmetic.h>
#include <ballast/autograd/detail/elementwise.h>
#include <ballast/core/ops/unary.h>

#define BALLAST_FUNCTION_0(Name, name) \
  Tensor name(const Tensor& x) { return detail::unary(#name, x, {detail::Formula::Name}); }
#define BALLAST_FUNCTION_1(Name, name) \
  Tensor name(const Tensor& x, double a) { return detail::unary(#name, x, {detail::Formula::Name, a}); }
#define BALLAST_FUNCTION_2(Name, name)                             \
  Tensor name(const Tensor& x, double a, double b) {               \
    return detail::unary(#name, x, {detail::Formula::Name, a, b}); \
  }
#define BALLAST_FUNCTION(Name, keeps, value, gradient, name, constants) \
  BALLAST_FUNCTION_##constants(Name, name)

namespace ballast {

BALLAST_PUBLIC_FORMULAS(BALLAST_FUNCTION)
BALLAST_SELDOM_FORMULAS(BALLAST_FUNCTION)

}  // namespace ballast
