// Writes a ResNet-18 with random weights and settled running moments, to stand in for a pretrained one.
#include <ballast/ballast.h>

#include <iostream>

int main(int argc, char** argv) try {
  using namespace ballast;
  if (argc != 2) throw Error("expected a path");
  ResNet net = resnet18();
  for (int i = 0; i < 10; ++i) net(randn({8, 3, 32, 32}));
  save(net, argv[1]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
