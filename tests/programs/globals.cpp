// A program whose globals use Ballast before main(), and are destroyed after it. Its argument names the
// device whose results it checks.
#include <ballast/ballast.h>

#include <cstdio>
#include <string>

using namespace ballast;

namespace {

struct Early {
  Tensor x;
  double gradient;

  explicit Early(Device device) : x(full({3, 4}, 2, {.device = device})) {
    x.requires_grad_();
    Tape tape;
    tape.backward(sum(x * x));
    gradient = sum(x.grad()).item();
  }
};

const Early on_cpu(Device::CPU);
const Early on_best(best_device());

}  // namespace

int main(int argc, char** argv) {
  const Device device = argc > 1 && std::string(argv[1]) == "cuda" ? Device::CUDA : Device::CPU;
  const Early& early = device == Device::CUDA ? on_best : on_cpu;
  const double later = sum(early.x.detach()).item();
  std::printf("gradient %g, sum %g\n", early.gradient, later);
  return early.x.device() == device && early.gradient == 48 && later == 24 ? 0 : 1;
}
