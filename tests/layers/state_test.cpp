#include <ballast/ballast.h>

#include <locale>

#include "support.h"

namespace {

Sequential small_net() {
  return {
      Conv2d(3, 4, 3, {.padding = 1}), SpatialBN(4), PReLU(4), Dropout(0.2), GlobalAvgPool(), Linear(4, 3)};
}

struct Noise : Dataset {
  int64_t size() const override { return 14; }
  Sample get(int64_t index, SampleRandom& random) const override {
    Values pixels(48);
    for (double& pixel : pixels) pixel = random.uniform(-1, 1);
    return {from_values({3, 4, 4}, pixels), full({}, static_cast<double>(index % 3), {DType::Int64})};
  }
};

// Every kind of object that a checkpoint holds.
struct Run {
  Run(Device device, double lr)
      : net([&] {
          Sequential made = small_net();
          made.to(device);
          return made;
        }()),
        adam(net.parameters(), {.lr = lr, .schedule = Schedule::cosine(10).after_warmup(2)}),
        amp(net, DType::Float16, {.init_scale = 1 << 20, .growth_interval = 2}),
        loader(data, {.batch = 4, .seed = 3, .device = device}) {
    checkpoint.add("model", net).add("adam", adam).add("amp", amp).add("loader", loader).add("step", step);
  }

  void train_until(int64_t end) {
    for (; step < end; ++step) {
      const Batch batch = loader.next();
      Tape tape;
      tape.backward(amp.scale(cross_entropy(amp(batch.inputs), batch.targets)));
      amp.step({adam}, 1);
    }
  }

  Noise data;
  Sequential net;
  AdamW adam;
  MixedPrecision amp;
  DataLoader loader;
  int64_t step = 0;
  Checkpoint checkpoint;
};

}  // namespace

DEVICE_TEST("state is saved with PyTorch's keys and layouts, and loads into any layout") {
  const ScratchFolder folder;
  Sequential net = small_net();
  net.to(device).to(Layout::ChannelsLast);
  net(Maker{device, DType::Float32}.normal({2, 3, 4, 4}));
  save(net, folder / "m", {{"note", "é"}});

  const TensorFile file = load_tensors(folder / "m");
  CHECK(file.tensors.at("0.weight").shape() == Shape{4, 3, 3, 3});
  CHECK(file.tensors.at("0.weight").data<float>()[1] == net.at<Conv2d>(0).weight.at({0, 0, 0, 1}));
  CHECK(file.tensors.at("1.num_batches_tracked").item() == 1);

  Sequential other = small_net();
  CHECK(load(other, folder / "m").metadata.at("note") == "é");
  check_state(other.state(), copies(net.state()));
}

DEVICE_TEST("a negative scale warns when it is loaded into an absolute layer") {
  const ScratchFolder folder;
  SpatialBN plain(1);
  plain.weight.fill_(-0.0059);
  save(plain, folder / "plain");

  InPlaceABN absolute(1);
  InPlaceABN with_sign(1, {.scale = Scale::Signed});
  absolute.to(device);
  const auto warns = [&](Module& layer, const std::string& name) {
    const LogCapture log;
    load(layer, folder / name);
    return log.has("Scale::Signed");
  };
  CHECK(warns(absolute, "plain"));
  CHECK_FALSE(warns(with_sign, "plain"));
  save(absolute, folder / "absolute");
  CHECK_FALSE(warns(absolute, "absolute"));
}

DEVICE_TEST("every kind of BN loads the others' files, with or without the counter") {
  const ScratchFolder folder;
  SpatialBN plain(2);
  SpatialBN frozen(2);
  SpatialBN synchronized(2, {.communicator = world()});
  InPlaceABN in_place(2);
  frozen.freeze();
  const std::array<BatchNormBase*, 4> layers{&plain, &frozen, &synchronized, &in_place};
  for (BatchNormBase* from : layers) {
    from->to(device);
    uniform_(from->running_var, 1, 2);
    save(*from, folder / "with");
    TensorFile file = load_tensors(folder / "with");
    REQUIRE(file.tensors.erase("num_batches_tracked") == 1);
    save_tensors(folder / "without", file);
    for (BatchNormBase* to : layers) {
      for (const char* name : {"with", "without"}) {
        to->reset_running_stats();
        load(*to, folder / name);
        CHECK(same(to->running_var, file.tensors["running_var"]));
      }
    }
  }
}

TEST_CASE("one error lists every key that does not fit, and nothing changes") {
  const ScratchFolder folder;
  Sequential net = small_net();
  save(net, folder / "m");
  TensorFile file = load_tensors(folder / "m");
  file.tensors.erase("2.weight");
  file.tensors["extra"] = zeros({1});
  file.tensors["5.bias"] = zeros({7});

  Sequential other = small_net();
  const Tensors before = copies(other.state());
  CHECK_ERROR(load(other, file), "load", "2.weight", "extra", "5.bias", "[7]", "[3]");
  CHECK_ERROR(load(other, file, {.strict = false}), "5.bias");
  check_state(other.state(), before);

  const LoadResult result = load(other, file, {.strict = false, .ignore = {"5."}});
  CHECK(result.missing == std::vector<std::string>{"2.weight"});
  CHECK(result.unexpected == std::vector<std::string>{"extra"});
  CHECK(same(other.at<Conv2d>(0).weight, net.at<Conv2d>(0).weight));

  write_file(folder / "m.pth", std::string("PK\x03\x04") + std::string(60, 'x'));
  CHECK_ERROR(load(other, folder / "m.pth"), "m.pth", "damaged");
}

TEST_CASE("the prefixes of PyTorch's wrappers are dropped") {
  Linear layer(2, 1, {.bias = false});
  load(layer, TensorFile{{{"module._orig_mod.weight", full({1, 2}, 3, {DType::BFloat16})}}});
  CHECK(near(layer.weight, {3, 3}));
  const ScratchFolder folder;
  Sequential net{Linear(2, 1, {.bias = false})};
  save_tensors(folder / "half",
               {{{"_orig_mod.module.0._orig_mod.weight", full({1, 2}, 5, {DType::Float16})}}});
  load(net, folder / "half");
  CHECK(near(net.at<Linear>(0).weight, {5, 5}));
}

DEVICE_TEST("five steps, a checkpoint and five more in new objects give the bits of ten") {
  const ScratchFolder folder;
  Run whole(device, 0.01);
  whole.train_until(5);
  whole.checkpoint.save(folder / "c");
  whole.train_until(10);
  CHECK(whole.amp.skipped_steps() > 0);
  CHECK(whole.adam.steps() > 3);

  manual_seed(99);
  Run resumed(device, 0.5);
  resumed.checkpoint.load(folder / "c");
  CHECK(resumed.step == 5);
  resumed.train_until(10);
  check_state(resumed.net.state(), copies(whole.net.state()));
  check_state(resumed.adam.state(), copies(whole.adam.state()));
  check_state(resumed.amp.state(), copies(whole.amp.state()));

  Sequential alone = small_net();
  load(alone, folder / "c", {.prefix = "model."});
  CHECK(alone.at<SpatialBN>(1).num_batches_tracked.item() > 0);
}

TEST_CASE("a checkpoint and a message do not depend on the program's locale") {
  struct Grouping : std::numpunct<char> {
    std::string do_grouping() const override { return "\3"; }
  };
  const ScratchFolder folder;
  SpatialBN bn(1000);
  Checkpoint checkpoint;
  checkpoint.add("bn", bn);
  const std::locale before = std::locale::global(std::locale(std::locale(), new Grouping));
  checkpoint.save(folder / "c");
  CHECK_ERROR(zeros({1000}).reshape({3}), "reshape", "[1000]");
  std::locale::global(before);
  bn.running_mean.fill_(1);
  checkpoint.load(folder / "c");
  CHECK(sum(bn.running_mean).item() == 0);
}

// Never write this file again: users have such files.
DEVICE_TEST("a checkpoint of format version 1 opens whole, and its run goes on") {
  const std::string path = BALLAST_FIXTURES "/checkpoint-1.safetensors";
  Run run(device, 0.5);
  run.checkpoint.load(path);
  CHECK(run.step == 7);
  CHECK(run.loader.position() == 7);
  CHECK(run.adam.steps() + run.amp.skipped_steps() == 7);
  const TensorFile file = load_tensors(path);
  for (const auto& [name, x] : run.net.state()) CHECK(same(x, file.tensors.at("model." + name)));
  run.train_until(10);
  CHECK(near(run.net.at<Linear>(5).bias.rows(0, 1), {0.33538}, 1e-3));  // where the run that wrote it arrived
}

TEST_CASE("no flipped bit or cut makes a checkpoint load other values") {
  const ScratchFolder folder;
  const std::string good = read_file(BALLAST_FIXTURES "/checkpoint-1.safetensors");
  Run run(Device::CPU, 0.01);
  run.checkpoint.load(BALLAST_FIXTURES "/checkpoint-1.safetensors");
  const Tensors before = copies(run.net.state());
  int refused = 0;
  SampleRandom random(1, 0, 0);
  for (int trial = 0; trial < 200; ++trial) {
    std::string bytes = good;
    const int64_t place = random.below(std::ssize(good));
    bytes[place] ^= static_cast<char>(1 << random.below(8));
    write_file(folder / "bad", trial % 4 == 0 ? good.substr(0, place) : bytes);
    refused += fails_with([&] { run.checkpoint.load(folder / "bad"); }, {"bad"}) ? 1 : 0;
    check_state(run.net.state(), before);
  }
  CHECK(refused >= 195);  // the others are in the names of optional metadata
}

TEST_CASE("a checkpoint that is damaged, newer or of another run changes nothing") {
  const ScratchFolder folder;
  Run run(Device::CPU, 0.01);
  run.checkpoint.save(folder / "c");
  run.train_until(8);
  const Tensors before = copies(run.net.state());

  std::string bytes = read_file(folder / "c");
  bytes.back() ^= 1;
  write_file(folder / "bad", bytes);
  CHECK_ERROR(run.checkpoint.load(folder / "bad"), "checksum");

  TensorFile file = load_tensors(folder / "c");
  file.metadata["ballast.checkpoint"] = "2";
  save_tensors(folder / "bad", file);
  CHECK_ERROR(run.checkpoint.load(folder / "bad"), "version 1", "got 2");

  save(run.net, folder / "bad");
  CHECK_ERROR(run.checkpoint.load(folder / "bad"), "expected a checkpoint");

  DataLoader other_batch(run.data, {.batch = 5});
  Checkpoint other;
  other.add("model", run.net)
      .add("adam", run.adam)
      .add("amp", run.amp)
      .add("loader", other_batch)
      .add("step", run.step);
  CHECK_ERROR(other.load(folder / "c"), "loader.fixed");
  CHECK_ERROR(other.add("model", run.net), "Checkpoint::add", "model");
  check_state(run.net.state(), before);
  CHECK(run.step == 8);
}

DEVICE_TEST("a float16 overflow leaves weights, optimizer and running moments as they were") {
  for (const bool captured : {false, true}) {
    Sequential net{Conv2d(3, 4, 3), SpatialBN(4), ReLU(), Conv2d(4, 4, 1), InPlaceABN(4), GlobalAvgPool()};
    net.to(device);
    SGD sgd(net.parameters(), {.lr = 0.1, .momentum = 0.9});
    MixedPrecision amp(net, DType::Float16, {.init_scale = 256});
    const Tensor x = Maker{device, DType::Float32}.normal({4, 3, 5, 5});
    const Tensor labels = randint(0, 4, {4}, {DType::Int64, device});
    const std::function<void()> eager = [&] {
      Tape tape;
      tape.backward(amp.scale(cross_entropy(amp(x), labels)));
      amp.step({sgd});
    };
    const Graph graph(device, eager);
    const auto step = [&] { captured ? graph.replay() : eager(); };

    step();
    const Tensors weights = copies(net.state());
    const Tensors momentum = copies(sgd.state());
    x.reshape({-1}).rows(7, 1).fill_(INFINITY);
    step();
    CHECK(amp.skipped_steps() == 1);
    check_state(net.state(), weights);
    check_state(sgd.state(), momentum);

    normal_(x);
    step();
    CHECK(amp.skipped_steps() == 1);
    CHECK(sgd.steps() == 2);
    CHECK(net.at<SpatialBN>(1).num_batches_tracked.item() == 2);
  }
}

DEVICE_TEST("a skipped step goes back to its own start, not to that of a step that was given up") {
  const ScratchFolder folder;
  SpatialBN bn(1);
  bn.to(device);
  SGD sgd(bn.parameters());
  MixedPrecision amp(bn, DType::Float16, {.init_scale = 1 << 30});
  Checkpoint checkpoint;
  checkpoint.add("bn", bn).save(folder / "c");
  const Tensor x = Maker{device, DType::Float32}.column({1, 2, 6});
  const auto overflow = [&] {
    Tape tape;
    tape.backward(amp.scale(sum(amp(x) + amp(x))));
  };
  const auto skipped_step = [&] {
    overflow();
    overflow();
    amp.step({sgd});
  };
  for (const bool captured : {false, true}) {
    {
      const Tape given_up;
      amp(x);
    }
    bn.running_mean.fill_(42);
    captured ? Graph(device, skipped_step).replay() : skipped_step();
    CHECK(bn.running_mean.item() == 42);
  }
  overflow();
  checkpoint.load(folder / "c");
  CHECK(!bn.bias.grad().defined());
  skipped_step();
  CHECK(bn.running_mean.item() == 0);
  CHECK(amp.skipped_steps() == 3);
}

DEVICE_TEST("a checkpoint keeps whether an InPlaceABN has switched to keep_input") {
  const ScratchFolder folder;
  const LogCapture quiet;
  Sequential net{InPlaceABN(16), InPlaceABN(16, {.keep_input = true})};
  net.to(device);
  auto& abn = net.at<InPlaceABN>(0);
  Checkpoint checkpoint;
  checkpoint.add("net", net).save(folder / "before");
  abn.weight.fill_(0);
  abn.bias.fill_(5);
  const Tensor x = Maker{device, DType::Float32}.normal({8, 16});
  forward_backward([&](const Tensor& t) { return abn(t); }, x, x);
  REQUIRE(abn.options().keep_input);
  checkpoint.save(folder / "after");
  for (const bool after : {false, true}) {
    checkpoint.load(folder / (after ? "after" : "before"));
    CHECK(abn.options().keep_input == after);
    CHECK(net.at<InPlaceABN>(1).options().keep_input);
  }
  CHECK(load(net, folder / "after", {.prefix = "net."}).unexpected.empty());
}

DEVICE_TEST("mixed precision takes nearly the step of float32") {
  const auto change = [&](DType dtype) {
    manual_seed(1);
    Sequential net{Conv2d(3, 8, 3), SpatialBN(8), SiLU(), GlobalAvgPool(), Linear(8, 3)};
    net.to(device);
    const Tensor before = net.at<Conv2d>(0).weight.detach().clone();
    SGD sgd(net.parameters(), {.lr = 1});
    MixedPrecision amp(net, dtype, {.init_scale = 1024});
    {
      Tape tape;
      const Tensor logits = amp(Maker{device, DType::Float32}.normal({8, 3, 6, 6}));
      CHECK(logits.dtype() == dtype);
      tape.backward(amp.scale(cross_entropy(logits, randint(0, 3, {8}, {DType::Int64, device}))));
    }
    amp.step({sgd});
    return net.at<Conv2d>(0).weight - before;
  };
  CHECK(close(change(DType::Float16), change(DType::Float32), 0.01));
  CHECK(close(change(DType::BFloat16), change(DType::Float32), 0.08));
}
