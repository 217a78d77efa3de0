// Modules with several inputs and outputs, containers, hooks, and running state of a user's own.
#include <fstream>

#include "support.h"

namespace {

// Takes features and class ids, and gives the conditioned features and the condition's size.
struct Conditional : Module {
  Tensors forward_many(const Tensors& in) override {
    ids = in.at(1);
    const Tensor condition = embed(one_hot(ids, 300, in[0].dtype()));
    return {norm(in[0]) * condition, mean(abs(condition))};
  }
  void members(Members& list) override {
    list.module("embed", embed);
    list.module("norm", norm);
  }

  Linear embed{300, 2, {.bias = false}};
  SpatialBN norm{2};
  Tensor ids;
};

// Gives x times its buffer, which grows by 8 in one of several ways.
struct Growing : Module {
  enum Way { kAddAfter, kAddBefore, kThroughView, kAssign, kWays };

  explicit Growing(int how) : way(how) {}
  Tensor forward(const Tensor& x) override {
    if (way == kAddBefore) return x * (buffer.add_(ones_like(buffer), 8) - 8) * weight;
    Tensor y = x * buffer.to(x.dtype()).clone() * weight.to(x.dtype());
    if (way == kAddAfter) buffer.add_(ones_like(buffer), 8);
    if (way == kThroughView) buffer.rows(0, 1).copy_(buffer + 8);
    if (way == kAssign) buffer = buffer + 8;
    started = true;
    return y;
  }
  void members(Members& list) override {
    list.parameter("weight", weight);
    list.buffer("buffer", buffer);
    list.flag("started", started);
  }

  int way;
  Tensor weight = ones({1}).requires_grad_();
  Tensor buffer = full({1}, 2);
  bool started = false;
};

}  // namespace

DEVICE_TEST("a module with several inputs and outputs works in every wrapper") {
  const auto net = std::make_shared<Conditional>();
  net->to(device);
  const Tensor x = Maker{device, DType::Float32}.normal({3, 2});
  const Tensor ids = Maker{device, DType::Int64}.vector({256, 257, 3});
  const auto gradient_by = [&](const std::function<Tensors(const Tensors&)>& call) {
    net->zero_grad();
    Tape tape;
    const Tensors out = call({x, ids});
    DataParallel(*net).backward(tape, sum(out.at(0) * out[0]) + out.at(1), 1);
    return net->embed.weight.grad();
  };
  const Tensor plain = gradient_by([&](const Tensors& in) { return net->call(in); });
  Sequential wrapped{Recompute(net), [](const Tensors& in) { return in; }};
  CHECK(same(gradient_by([&](const Tensors& in) { return wrapped.call(in); }), plain));
  CHECK(net->norm.num_batches_tracked.item() == 2);

  MixedPrecision amp(*net, DType::BFloat16);
  CHECK(close(gradient_by([&](const Tensors& in) { return amp.call(in); }), plain, 0.1));
  CHECK(amp.call({x, ids})[0].dtype() == DType::BFloat16);
  CHECK(near(net->ids, {256, 257, 3}, 0));

  CHECK(summary(wrapped, {x, ids}).find("[3, 2], []") != std::string::npos);
  CHECK(gradcheck(wrapped, {x, ids}));
  CHECK_ERROR((*net)(x, ids), "one output, got 2", "call()");
  CHECK_ERROR(ReLU()(x, x), "ReLU", "one input, got 2");
  CHECK_ERROR(Module()(x), "neither forward() nor forward_many()");
}

DEVICE_TEST("data parallelism sums the gradients of a module with several inputs") {
  const auto shard = [&](Conditional& net, int first, int count) {
    const Tensors out =
        net.call({Maker{device, DType::Float32}({4, 2}, {1, 2, 4, 3, 9, 0, 5, 5}).rows(first, count),
                  arange(4, {DType::Int64, device}).rows(first, count)});
    return sum(out[0] * out[0]) + out[1];
  };
  Conditional net;
  net.to(device);
  {
    Tape tape;
    tape.backward(shard(net, 0, 4));
  }
  const Tensor alone = net.embed.weight.grad();
  net.zero_grad();
  // Two ranks, of which the other always holds the same values.
  struct Mirror : Communicator {
    int rank() const override { return 0; }
    int size() const override { return 2; }
    Tensor all_gather(const Tensor& x) override { return concat({x.reshape({1, -1}), x.reshape({1, -1})}); }
    void all_reduce(const Tensor& x) override { x.add_(x.clone()); }
    void broadcast(const Tensor& /*x*/) override {}
  };
  DataParallel parallel(net, {.group = std::make_shared<Mirror>()});
  Tape tape;
  parallel.backward(tape, shard(net, 0, 4), 1);
  CHECK(close(net.embed.weight.grad(), 2 * alone, 1e-6));
}

TEST_CASE("functions stand in a Sequential, which passes on any number of tensors") {
  const Tensor x = randn({2, 3});
  Linear outside(3, 3);
  Sequential net{relu,
                 [](const Tensor& t) {
                   return Tensors{t, t * 2};
                 },
                 [](const Tensor& a, const Tensor& b) { return a + b; },
                 [](const auto& t) { return t * sigmoid(t); }, std::ref(outside)};
  net.add(tanh);
  CHECK(close(net(x), tanh(outside(silu(3 * relu(x)))), 1e-6));
  CHECK(keys_of(net.state()) == "4.weight 4.bias ");
  CHECK(summary(net, x).find("Function") != std::string::npos);
  CHECK_ERROR(net(x, x), "expected 1 input(s)", "got 2");

  struct Doubled : Sequential {
    Tensor forward(const Tensor& t) override { return 2 * Sequential::forward(t); }
  };
  CHECK(same(Sequential().add(Doubled())(x), 2 * x));
}

TEST_CASE("lists and dictionaries of modules have PyTorch's keys") {
  ModuleDict heads{{"depth", Linear(2, 1)}, {"blocks", ModuleList{PReLU(), ReLU(), PReLU()}}};
  heads.add("class", Linear(2, 3, {.bias = false}));
  CHECK(keys_of(heads.state()) == "depth.weight depth.bias blocks.0.weight blocks.2.weight class.weight ");
  CHECK((heads.keys() == std::vector<std::string>{"depth", "blocks", "class"} && heads.contains("class")));
  Tensor y = full({1, 2}, 3);
  for (Module& block : heads.at<ModuleList>("blocks")) y = block(y);
  CHECK(heads["class"](y).shape() == Shape{1, 3});
  CHECK(&heads.submodule("blocks.2") == &heads.at<ModuleList>("blocks").at<PReLU>(2));
  CHECK_ERROR(heads["mask"], "ModuleDict", "depth, blocks, class", "'mask'");
  CHECK_ERROR(heads.add("a.b", ReLU()), "without dots");
  CHECK_ERROR(heads.add("class", ReLU()), "new name");
  CHECK_ERROR(heads.at<Linear>("blocks"), "another type");
  CHECK_ERROR(heads.submodule("blocks.3"), "blocks.0, blocks.1, blocks.2", "'blocks.3'");
  CHECK_ERROR(heads(y), "ModuleDict", "cannot be called");
}

TEST_CASE("a module that holds itself is an error") {
  const auto outer = std::make_shared<Sequential>();
  const auto list = std::make_shared<ModuleList>();
  CHECK_ERROR(outer->add(outer), "Sequential", "itself");
  outer->add(list);
  CHECK_ERROR(list->add(Recompute(outer)), "ModuleList", "itself");
  CHECK(list->size() == 0);

  Sequential net;
  net = Sequential{ReLU(), std::ref(net)};
  CHECK_ERROR(net(ones({1})), "holds itself");
  CHECK_ERROR(net.parameters(), "holds itself");
  CHECK_ERROR(net.reset_parameters(), "holds itself");
}

TEST_CASE("hooks see and replace outputs until their handles end") {
  Sequential net{Linear(2, 2), InPlaceABN(2), [](const Tensor& x) { return relu_(x * 1); }};
  const Tensor x = randn({4, 2});
  const Tensor plain = net(x);
  Tensor seen;
  int calls = 0;
  {
    const HookHandle watch = net[0].on_forward([&](const Tensor& y) { seen = y; });
    HookHandle twice = net.on_forward([](const Tensor& y) { return y * 2; });
    const HookHandle count =
        net.on_forward([&](const Tensors& all) { calls += static_cast<int>(all.size()); });
    Sequential moved = std::move(net);
    CHECK(same(moved(x), 2 * plain));
    CHECK(same(seen, moved[0].forward(x)));  // InPlaceABN has left it alone
    twice.remove();
    CHECK(same(moved(x), plain));
    net = std::move(moved);
  }
  net(x);
  CHECK((calls == 2 && !net.has_hooks()));
}

DEVICE_TEST("feature maps come by name from any model, with their gradients") {
  for (const ResNetLayers layers : {ResNetLayers::ReLU, ResNetLayers::InPlaceABN}) {
    const auto net = std::make_shared<ResNet>(ResNetOptions{.blocks = {1, 1},
                                                            .bottleneck = true,
                                                            .width = 4,
                                                            .classes = 3,
                                                            .small_images = true,
                                                            .layers = layers});
    Recompute model(net);
    model.to(device);
    const std::vector<std::string> names{"conv1", "layer1.0.conv2", "layer1.0.downsample", "layer2"};
    const FeatureMaps maps(model, names);
    CHECK_ERROR(maps["layer2"], "'layer2'", "not been called");
    Tape tape;
    const Tensor x = Maker{device, DType::Float32}.normal({2, 3, 8, 8});
    const Tensor logits = model(x);
    Tensors features;
    for (const std::string& name : names) features.push_back(maps[name]);
    CHECK(close(features[0], net->submodule("conv1").forward(x), 1e-5));
    CHECK(close(net->fc(global_avg_pool(features[3])), logits, 1e-5));
    for (const Tensor& gradient :
         tape.gradients({logits}, {randn(logits.shape(), logits.options())}, features))
      CHECK(sum(abs(gradient)).item() > 0);
    CHECK_ERROR(FeatureMaps(model, {"layer9"}), "layer1, layer2", "'layer9'");
  }
}

DEVICE_TEST("recomputation starts from a layer's own running state, and updates it once") {
  const Maker make{device, DType::Float32};
  for (int way = 0; way < Growing::kWays; ++way) {
    for (int form = 0; form < 3; ++form) {
      if (form == 2 && way == Growing::kAssign) continue;  // only a module can list the new tensor
      INFO("way ", way, ", form ", form);
      const auto layer = std::make_shared<Growing>(way);
      layer->to(device);
      Recompute nested{AnyModule(Recompute(layer))};
      const auto run = [&](const Tensor& x) {
        if (form == 2) return recompute([&](const Tensor& t) { return layer->forward(t); }, x);
        return form == 0 ? recompute(*layer, x) : nested(x);
      };
      CHECK(near(forward_backward(run, make.vector({1}), make.vector({1})).dx, {2}));
      CHECK(near(layer->buffer, {10}));
      const auto twice = [&](const Tensor& x) { return run(run(x)); };
      CHECK(near(forward_backward(twice, make.vector({1}), make.vector({1})).dx, {180}));
      CHECK(near(layer->buffer, {26}));
    }
  }
}

DEVICE_TEST("a skipped step undoes reassigned buffers beside a norm that is used twice") {
  struct Net : Module {
    Tensor forward(const Tensor& x) override { return norm(c(b(a(norm(x))))); }
    void members(Members& list) override {
      list.module("first", norm);
      list.module("second", norm);
      list.module("a", a);
      list.module("b", b);
      list.module("c", c);
    }
    SpatialBN norm{1};
    Growing a{Growing::kAssign}, b{Growing::kAssign}, c{Growing::kAssign};
  } net;
  net.to(device);
  SGD sgd(net.parameters());
  MixedPrecision amp(net, DType::Float16, {.init_scale = 1 << 30});
  Tape tape;
  tape.backward(amp.scale(sum(amp(Maker{device, DType::Float32}.column({1, 2, 6})))));
  amp.step({sgd});
  CHECK(near(net.a.buffer, {2}));
}

DEVICE_TEST("gradcheck, summary, a skipped step and a checkpoint keep a layer's own running state") {
  const ScratchFolder folder;
  const Tensor x = Maker{device, DType::Float32}.vector({1});
  for (const int way : {Growing::kAddAfter, Growing::kThroughView, Growing::kAssign}) {
    INFO("way ", way);
    Growing layer(way);
    layer.to(device);
    CHECK(gradcheck(layer, x));
    CHECK(check_agreement(layer, {x}));
    summary(layer, x);
    CHECK((near(layer.buffer, {2}) && layer.buffer.options() == x.options() && !layer.started));

    Checkpoint checkpoint;
    checkpoint.add("layer", layer).save(folder / "c");
    SGD sgd(layer.parameters());
    MixedPrecision amp(layer, DType::Float16, {.init_scale = 1 << 17, .backoff_factor = 0x1p-8});
    for (const double expected : {2, 10}) {
      Tape tape;
      tape.backward(amp.scale(sum(amp(x))));
      amp.step({sgd});
      CHECK(near(layer.buffer, {expected}));
    }
    checkpoint.load(folder / "c");
    CHECK((near(layer.buffer, {2}) && !layer.started));
    if (way == Growing::kAssign) continue;
    CHECK(gradcheck([&](const Tensor& t) { return layer(t); }, x));
    CHECK(near(layer.buffer, {2}));
  }
}

DEVICE_TEST("a float16 batch that overflows and is dropped leaves the running moments as they were") {
  const Maker make{device, DType::Float32};
  for (const bool after_backward : {false, true}) {
    for (const bool accumulating : {false, true}) {
      SpatialBN bn(1);
      bn.to(device);
      SGD sgd(bn.parameters());
      MixedPrecision amp(bn, DType::Float16, {.init_scale = 1});
      for (const double value : {5.0, 1e5, 3.0}) {
        if (value == 5 && !accumulating) continue;
        Tape tape;
        const Tensor loss = sum(amp(make.column({1, value})));
        if (std::isfinite(loss.item()) || after_backward) tape.backward(amp.scale(loss));
        if (!std::isfinite(loss.item()) && after_backward) sgd.zero_grad();
      }
      amp.step({sgd});
      CHECK(near(bn.running_mean, {accumulating ? 0.47 : 0.2}));
      CHECK(bn.num_batches_tracked.item() == (accumulating ? 2 : 1));
      {
        const Tape dropped;
        amp(make.column({1, 1e5}));
      }
      CHECK(near(bn.running_mean, {accumulating ? 0.47 : 0.2}));
    }
  }
}

TEST_CASE("a fold that fails changes nothing") {
  ResNet net({.blocks = {1, 1}, .width = 2, .classes = 2, .layers = ResNetLayers::InPlaceABN});
  const std::string keys = keys_of(net.state());
  const Tensors before = copies(net.state());
  CHECK_ERROR(net.fold_batch_norm(), "InPlaceABN");
  REQUIRE(keys_of(net.state()) == keys);
  check_state(net.state(), before);
}

TEST_CASE("a name in a Sequential may have dots, and keys that then collide are not saved") {
  const ScratchFolder folder;
  Sequential net;
  net.add("head", Sequential{Linear(2, 2)}).add("head.fc", Linear(2, 2));
  CHECK(keys_of(net.state()) == "head.0.weight head.0.bias head.fc.weight head.fc.bias ");
  save(net, folder / "apart");
  net.add("head.0", Linear(2, 2));
  CHECK_ERROR(save(net, folder / "colliding"), "save", "twice");
}

TEST_CASE("a state that has one key twice cannot be saved") {
  struct Twice {
    NamedTensors state() const { return {{"a", first}, {"b", first}, {"a", second}}; }
    Tensor first = ones({1});
    Tensor second = zeros({1});
  } twice;
  const ScratchFolder folder;
  CHECK_ERROR(Checkpoint().add("own", twice).save(folder / "c"), "Checkpoint", "'own.a' twice");
  CHECK(!std::ifstream(folder / "c"));
}
