#pragma once

#include <ballast/autograd/gradcheck.h>

#include <random>

namespace ballast::detail {

// The common part of gradcheck for functions and modules. `evaluate` reads the float64 `leaves`, whose values
// are changed in between.
GradcheckResult check_gradients(const std::function<Tensor()>& evaluate, const NamedTensors& leaves,
                                const GradcheckOptions& options);

// Compares a backward with finite differences at one point: the values that the leaves have when it is made.
class GradientProbe {
 public:
  GradientProbe(std::function<Tensor()> evaluate, const NamedTensors& leaves, const GradcheckOptions& options,
                std::mt19937_64& random);

  // With `stop_at_kinks`, a projected search ends at the first kink, since there may be very many.
  GradcheckResult run(bool stop_at_kinks);

 private:
  struct Leaf {
    std::string name;
    Tensor tensor;
    std::vector<double> values;
    std::vector<double> gradient;
  };
  // Derivatives of the projected output along one direction.
  struct Slopes {
    double analytic = 0;
    double numeric = 0;
    double bend = 0;  // the right derivative less the left
    double tolerance = 0;

    bool agree() const { return std::abs(analytic - numeric) <= tolerance; }
  };

  std::string prepare();
  std::vector<double> output_at(const Leaf& leaf, const std::vector<double>& values);
  Slopes measure(const Leaf& leaf, size_t begin, const std::vector<double>& direction, double step);
  void search(const Leaf& leaf, size_t begin, size_t end);
  void blame(const Leaf& leaf, size_t index, const Slopes& slopes);

  std::function<Tensor()> evaluate_;
  std::vector<Leaf> leaves_;
  GradcheckOptions options_;
  std::mt19937_64& random_;
  std::vector<double> output_;
  std::vector<double> projection_;
  GradcheckResult result_;
  int64_t wrong_ = 0;
  double worst_ = 0;
  bool any_slope_ = false;
  bool stop_at_kinks_ = false;
};

}  // namespace ballast::detail
