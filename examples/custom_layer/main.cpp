// Wraps an op of our own in a layer, checks its gradients, and trains with it.
// usage: ballast-custom-layer [auto|cpu|cuda]
#include <ballast/ballast.h>

#include <iostream>

#include "snake.h"

using namespace ballast;

namespace {

struct Snake : Module {
  Tensor forward(const Tensor& x) override { return snake(x, frequency); }
  void members(Members& list) override { list.parameter("frequency", frequency); }

  Tensor frequency = full({}, 2).requires_grad_();
};

// Fits |x| with a step that is captured once and replayed. Returns whether the error became small.
bool learns(Device device) {
  Sequential net{Linear(1, 32), Snake(), Linear(32, 1)};
  net.to(device);
  SGD sgd(net.parameters(), {.lr = 0.01, .momentum = 0.9});
  Tensor loss;
  const Graph step(device, [&] {
    const Tensor x = 2 * rand({64, 1}, {.device = device}) - 1;
    Tape tape;
    const Tensor error = net(x) - abs(x);
    loss = mean(error * error);
    tape.backward(loss);
    sgd.step();
    sgd.zero_grad();
  });
  for (int i = 0; i < 500; ++i) step.replay();
  std::cout << "mean squared error after 500 steps: " << loss.item() << '\n';
  return loss.item() < 0.01;
}

}  // namespace

int main(int argc, char** argv) try {
  const Device device = parse_device(argc > 1 ? argv[1] : "auto");
  // In a doctest case this would be CHECK(gradcheck(...)).
  const GradcheckResult result = gradcheck(Snake(), randn({2, 3, 4, 4}, {.device = device}));
  std::cout << "Snake on " << device << ": " << result << '\n';
  return result && learns(device) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "ballast-custom-layer: " << error.what() << '\n';
  return 1;
}
