#include <ballast/core/kernels/elementary.h>

#include "support.h"

namespace elementary = detail::elementary;

TEST_CASE("the float polynomials follow float64 over all exponents, and keep the special values") {
  const auto check = [](const char* name, float (*ours)(float), double (*exact)(double), double units) {
    std::vector<float> points{0.0F, -0.0F, 1, -1, INFINITY, -INFINITY, NAN, 88.72F, 88.73F, -103.9F};
    for (uint64_t bits = 1; bits >> 32 == 0; bits += 20011)
      points.push_back(detail::same_bits<float>(uint32_t(bits)));
    double worst = 0;
    float where = 0;
    for (const float x : points) {
      const double wanted = exact(x);
      const float got = ours(x);
      if (got == float(wanted) || (std::isnan(got) && std::isnan(wanted))) continue;
      const double error = std::fabs(got - wanted) / (std::fabs(wanted) * 0x1p-23 + 0x1p-149);
      if (error <= worst) continue;
      worst = std::isnan(error) ? INFINITY : error;
      where = x;
    }
    INFO(std::string(name), " at ", where);
    CHECK(worst <= units);
  };
  check("exp", elementary::exp, std::exp, 2);
  check("expm1", elementary::expm1, std::expm1, 2);
  check("log", elementary::log, std::log, 2);
  check("log1p", elementary::log1p, std::log1p, 2);
  check("tanh", elementary::tanh, std::tanh, 3);
  // Far out, rounding x^2 costs the tail some digits.
  check(
      "normal_cdf", elementary::normal_cdf, [](double x) { return std::erfc(-x * M_SQRT1_2) / 2; }, 40);
}
