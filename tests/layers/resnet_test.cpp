#include <ballast/ballast.h>

#include "support.h"

namespace {

int64_t count_parameters(ResNet net) {
  int64_t count = 0;
  for (const Tensor& x : net.parameters()) count += x.numel();
  return count;
}

ResNet tiny(bool bottleneck) {
  return ResNet({.blocks = {1, 2}, .bottleneck = bottleneck, .width = 2, .classes = 3});
}

}  // namespace

TEST_CASE("the ResNets have the published numbers of parameters, and torchvision's keys") {
  CHECK(count_parameters(resnet18()) == 11689512);
  CHECK(count_parameters(resnet34()) == 21797672);
  CHECK(count_parameters(resnet50()) == 25557032);
  std::map<std::string, Tensor> state;
  for (const auto& entry : tiny(true).state()) state.insert(entry);
  for (const std::string key :
       {"conv1.weight", "bn1.running_var", "layer1.0.conv3.weight", "layer2.0.downsample.0.weight",
        "layer2.0.downsample.1.bias", "layer2.1.bn2.num_batches_tracked", "fc.bias"}) {
    CHECK_MESSAGE(state.contains(key), key);
  }
}

DEVICE_TEST("a ResNet passes the gradient check, and folding its BN keeps its function") {
  for (const bool bottleneck : {false, true}) {
    ResNet net = tiny(bottleneck);
    net.to(DType::Float64).to(device);
    for (const Tensor& x : net.parameters()) {
      if (x.rank() == 1) uniform_(x, 0.2, 1);
    }
    const Tensor x = Maker{device}.normal({3, 3, 12, 12});
    CHECK(gradcheck(net, x, {.mode = GradcheckMode::Projected}));
    net(x);
    net.eval();
    const Tensor expected = net(x);
    net.fold_batch_norm();
    CHECK(net.named_buffers().empty());
    CHECK(close(net(x), expected, 1e-12));
  }
}

TEST_CASE("the summary lists shapes and parameter counts, and changes nothing") {
  Sequential net{Conv2d(3, 8, 3), SpatialBN(8), ReLU(), GlobalAvgPool(), Linear(8, 200)};
  const std::string text = summary(net, randn({2, 3, 6, 6}));
  for (const std::string fragment :
       {"Conv2d", "SpatialBN", "[2, 8, 4, 4]", "224", "[2, 200]", "1800", "2040 parameters"}) {
    CHECK_MESSAGE(text.find(fragment) != std::string::npos, fragment, " in ", text);
  }
  CHECK(net.training());
  CHECK(net.at<SpatialBN>(1).num_batches_tracked.item() == 0);
}
