// What each rank does in ranks_test.py. usage: ballast-test-ranks DEVICE SCENE
#include <ballast/ballast.h>

#include <csignal>
#include <iostream>

using namespace ballast;

namespace {

void write_results(const NamedTensors& tensors) {
  save_tensors("rank" + std::to_string(world()->rank()), {{tensors.begin(), tensors.end()}});
}

// Twenty captured steps on batches of 7, each the sum of two backward calls.
void train(Device device, const std::string& scene) {
  const int rank = world()->rank();
  manual_seed(0);
  const ImageSet set{randint(0, 256, {35, 3, 6, 6}, {DType::UInt8, device}),
                     randint(0, 4, {35}, {DType::Int64, device})};
  manual_seed(rank);  // the broadcast must undo this
  const int64_t width = scene == "differ" && rank == 1 ? 7 : 6;
  Sequential net{Conv2d(3, 5, 3), SpatialBN(5),
                 ReLU(),          Recompute(Sequential{Conv2d(5, width, 3), InPlaceABN(width)}),
                 GlobalAvgPool(), Linear(width, 4)};
  net.to(device).to(DType::Float64).to(Layout::ChannelsLast);
  DataParallel parallel(net, {.synchronize_bn = true, .bucket_bytes = 200});
  DeviceLoader loader(set, {.batch = 7,
                            .format = {.dtype = DType::Float64},
                            .augmentation = {Mirror::Random, 1},
                            .shard = parallel.shard()});
  SGD sgd(net.parameters(), {.lr = 0.05, .momentum = 0.9});
  const Graph step(device, [&] {
    for (int half = 0; half < 2; ++half) {
      const Batch batch = loader.next();
      Tape tape;
      parallel.backward(tape, cross_entropy(net(batch.inputs), batch.targets), parallel.shard().share(7));
    }
    sgd.step();
    sgd.zero_grad();
  });
  for (int i = 0; i < 20; ++i) {
    if (rank == 1 && i == 5) {
      if (scene == "throw") throw Error("a fault of its own");
      if (scene == "kill") std::raise(SIGKILL);
      if (scene == "leave") return;
    }
    step.replay();
  }
  write_results(net.state());
}

// Example R as [], [1], [2, 3, 4].
void uneven(Device device) {
  const int rank = world()->rank();
  const auto mine = [&](const std::vector<double>& all) {
    return from_values({4, 1}, all, {DType::Float64, device}).rows(rank / 2, rank * 3 / 2);
  };
  SpatialBN layer(1, {.communicator = world()});
  layer.to(device).to(DType::Float64);
  const Tensor x = mine({1, 2, 3, 4}).requires_grad_();
  Tape tape;
  const Tensor y = layer(x);
  tape.backward(y, mine({1, 0, 0, 0}));
  DataParallel(layer).sum_gradients();
  const Tensor halves = full({3}, rank + 0.5, {DType::Float16, device});
  world()->all_reduce(halves);
  write_results({{"y", y},
                 {"dx", x.grad()},
                 {"dweight", layer.weight.grad()},
                 {"running_var", layer.running_var},
                 {"halves", halves.to(DType::Float32)}});
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv, argv + argc);
  const Device device = parse_device(arguments.at(1));
  arguments.at(2) == "uneven" ? uneven(device) : train(device, arguments[2]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << std::string(error.what()) + "\n";
  return 1;
}
