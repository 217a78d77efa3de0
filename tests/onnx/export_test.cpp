// What export_onnx() writes, what it leaves alone, and what it refuses.
#include <ballast/layers/io/detail/onnx/convert.h>

#include <filesystem>
#include <future>

#include "onnx/export_case.h"

namespace {

using detail::exporter::OnnxGraph;
using Strings = std::vector<std::string>;

std::unique_ptr<OnnxGraph> graph_of(const AnyModule& module, const Tensors& examples,
                                    const OnnxOptions& options = {}) {
  return detail::exporter::convert_module(*module, examples, options);
}

Strings node_types(const OnnxGraph& graph) {
  Strings types;
  for (const auto& node : graph.nodes) types.push_back(node.type);
  return types;
}

// "input: batch 3 8"
std::string port_text(const detail::exporter::Port& port) {
  std::ostringstream out;
  out << port.name << ":";
  for (const auto& size : port.sizes) std::visit([&](const auto& value) { out << " " << value; }, size);
  return out.str();
}

Tensor initializer_named(const OnnxGraph& graph, const std::string& name) {
  for (const auto& entry : graph.initializers) {
    if (entry.first == name) return entry.second;
  }
  return {};
}

// Works out the int64 nodes of a graph whose sizes all come from its input, and returns one operand of the
// last node.
std::vector<int64_t> last_operand(const OnnxGraph& graph, size_t operand, const Shape& input) {
  std::map<std::string, std::vector<int64_t>> values;
  for (const auto& entry : graph.initializers) values[entry.first] = entry.second.to_vector<int64_t>();
  for (const auto& node : graph.nodes) {
    std::vector<int64_t> result;
    const auto in = [&](size_t i) { return values.at(node.inputs.at(i)); };
    if (&node == &graph.nodes.back()) return in(operand);
    if (node.type == "Shape" && node.inputs[0] == "input") result = input;
    if (node.type == "Slice") result = {in(0).at(in(1).at(0))};
    if (node.type == "Add") result = {in(0).at(0) + in(1).at(0)};
    if (node.type == "Sub") result = {in(0).at(0) - in(1).at(0)};
    if (node.type == "Mul") result = {in(0).at(0) * in(1).at(0)};
    if (node.type == "Div") result = {in(0).at(0) / in(1).at(0)};
    for (size_t i = 0; node.type == "Concat" && i < node.inputs.size(); ++i) {
      for (const int64_t number : in(i)) result.push_back(number);
    }
    values[node.outputs[0]] = result;
  }
  return {};
}

// Counts its calls in a buffer, in place or by assignment.
struct CallCounter : Module {
  Tensor forward(const Tensor& x) override {
    calls = in_place ? calls.add_(ones_like(calls)) : calls + 1;
    started = true;
    return uses_count ? x * calls : x * 2;
  }
  void members(Members& list) override {
    list.buffer("calls", calls);
    list.flag("started", started);
  }

  Tensor calls = full({}, 5);
  bool in_place = true, uses_count = false, started = false;
};

Tensor squared_on_the_host(const Tensor& x) {
  const Tensor y = empty_like(x);
  for (int64_t i = 0; i < x.numel(); ++i)
    y.mutable_data<float>()[i] = x.data<float>()[i] * x.data<float>()[i];
  return record("my_square", {x}, y, {x},
                [](const Backward& c) { return Tensors{2 * c.grad() * c.saved(0)}; });
}

}  // namespace

DEVICE_TEST("an export has the usual nodes, and the keys as names") {
  Sequential net{Conv2d(3, 4, 3), SpatialBN(4), ReLU(), Dropout(), global_avg_pool, Linear(4, 2)};
  scramble_state(net);
  net.to(device).to(Layout::ChannelsLast);
  const auto graph =
      graph_of(std::ref(net), {randn({1, 3, 8, 8}, {DType::Float32, device, Layout::ChannelsLast})});
  CHECK(node_types(*graph) == Strings{"Conv", "BatchNormalization", "Relu", "ReduceMean", "Gemm"});
  CHECK(graph->nodes[1].name == "/1/BatchNormalization");
  CHECK(graph->initializers.size() == 8);
  for (const auto& entry : net.state()) {
    if (is_floating(entry.second.dtype())) CHECK(same(initializer_named(*graph, entry.first), entry.second));
  }
  CHECK(port_text(graph->inputs[0]) == "input: batch 3 8 8");
  CHECK(port_text(graph->outputs[0]) == "output: batch 2");
}

TEST_CASE("an export's axes are free as asked") {
  const auto masked = [](const Tensors& in) { return Tensors{max_pool2d(in[0], 2), in[1] * in[2]}; };
  const Tensors examples{randn({2, 3, 8, 6}), randn({2, 8, 6}), randn({1})};
  const auto ports = [&](const OnnxOptions& options) {
    const auto graph = graph_of(masked, examples, options);
    std::string all;
    for (const auto* side : {&graph->inputs, &graph->outputs}) {
      for (const auto& port : *side) all += port_text(port) + "; ";
    }
    return all;
  };
  CHECK(ports({.free_batch = false}) ==
        "input_0: 2 3 8 6; input_1: 2 8 6; input_2: 1; output_0: 2 3 4 3; output_1: 2 8 6; ");
  CHECK(ports({.free_sizes = true, .input_names = {"x", "m", "s"}, .output_names = {"y", "z"}}) ==
        "x: batch 3 height width; m: batch height width; s: 1; y: batch 3 y_size_2 y_size_3; z: batch height "
        "width; ");
  CHECK(ports({.dynamic_axes = {{"input_1", {{-1, "time"}}}}}) ==
        "input_0: batch 3 8 6; input_1: 2 8 time; input_2: 1; output_0: batch 3 4 3; output_1: 2 8 time; ");

  CHECK_ERROR(ports({.input_names = {"x"}}), "export_onnx", "3 input name", "got 1");
  CHECK_ERROR(ports({.output_names = {"y", "input_0"}}), "export_onnx", "name of its own", "'input_0'");
  CHECK_ERROR(ports({.dynamic_axes = {{"x", {}}}}), "export_onnx", "'input_0'", "'x'");
  CHECK_ERROR(ports({.dynamic_axes = {{"input_2", {{1, "n"}}}}}), "export_onnx", "axis of [1]");
  CHECK_ERROR(ports({.dynamic_axes = {{"input_2", {{0, "batch"}}}}}), "export_onnx", "one size", "2 and 1");
  CHECK_ERROR(graph_of(ReLU(), {randn({2, 3})}, {.free_sizes = true}), "export_onnx", "spatial axes");
  CHECK_ERROR(graph_of(ReLU(), {randn({0, 3})}), "export_onnx", "entries along");
  CHECK_ERROR(graph_of(ReLU(), {}), "export_onnx", "none");
  CHECK_ERROR(graph_of(ReLU(), {Tensor()}), "export_onnx", "undefined");
  CHECK_ERROR(graph_of(Linear(3, 2), {randn({2, 4})}), "linear", "[2, 4]");
}

TEST_CASE("an export works out sizes as the module does, at sizes that it has not tried") {
  const std::vector<int64_t (*)(int64_t, int64_t, int64_t)> formulas{
      [](int64_t n, int64_t, int64_t) { return 3 * n + 1; },
      [](int64_t n, int64_t, int64_t) { return (n + 1) / 2; },
      [](int64_t, int64_t h, int64_t) { return h / 7; },
      [](int64_t, int64_t h, int64_t) { return h * 3 / 4; },
      [](int64_t, int64_t h, int64_t w) { return h * w; },
      [](int64_t, int64_t h, int64_t w) { return (h + w) / 2; },
      [](int64_t n, int64_t h, int64_t w) { return n * h * w; },
      [](int64_t, int64_t, int64_t w) { return (w + 31) / 32 * 32; },
      [](int64_t, int64_t, int64_t w) { return (8 - w % 8) % 8; },
      [](int64_t, int64_t h, int64_t) { return (h + 63) / 64 * 64; },
      [](int64_t, int64_t h, int64_t) { return (h + 63) / 64; },
      [](int64_t, int64_t, int64_t w) { return (64 - w % 64) % 64; },
  };
  for (const auto formula : formulas) {
    const auto counted = [formula](const Tensor& x) {
      return ones({formula(x.size(0), x.size(2), x.size(3)), 2});
    };
    const auto graph = graph_of(counted, {zeros({1, 1, 16, 16})}, {.free_sizes = true});
    for (int64_t i = 0; i < 40; ++i) {
      const Shape shape{20 + i, 1, 200 + i, 500 - 3 * i};
      CHECK(last_operand(*graph, 1, shape) == std::vector<int64_t>{formula(shape[0], shape[2], shape[3]), 2});
    }
  }
}

TEST_CASE("an export refuses what changes with a free axis, and takes it with a fixed one") {
  const auto refused = [](const AnyModule& module, const std::string& fragment) {
    const Tensor x = randn({2, 3});
    CHECK_ERROR(graph_of(module, {x}), "export_onnx", fragment);
    CHECK(graph_of(module, {x}, {.free_batch = false})->outputs.size() == 1);
  };
  using X = const Tensor&;
  refused([](X x) { return x.size(0) == 1 ? x.reshape({-1}) : exp(x); },
          "with batch = 1 the module does not compute as with the example: it runs 'reshape' in place of "
          "'unary'");
  refused([](X x) { return x.size(0) > 4 ? x * 2 : x * 3; }, "no formula");
  refused([](X x) { return x.rows(0, std::min<int64_t>(x.size(0), 3)); }, "cannot export 'rows'");
  refused([](X x) { return leaky_relu(x, 1.0 / static_cast<double>(x.size(0))); }, "takes only a constant");
  refused([](X x) { return x.reshape({6}); }, "too few other sizes");
  refused([](X x) { return x * from_values({x.size(0), 1}, Values(x.size(0), 2)); }, "another tensor");
  refused(
      [](X x) {
        Tensor total = zeros({1, 3});
        for (int64_t i = 0; i < x.size(0); ++i) total = total + x.rows(i, 1);
        return total;
      },
      "no loop");
  // One that takes only pairs is tried with those.
  CHECK(port_text(graph_of(
                      [](X x) {
                        return x.reshape({-1, 6});
                      },
                      {randn({2, 3})})
                      ->outputs[0]) == "output: output_size_0 6");
}

TEST_CASE("an export of a small example sees what changes only at larger sizes") {
  using X = const Tensor&;
  const Tensors x{zeros({1, 1, 32, 32})};
  const auto coarsest = [](X t) { return max_pool2d(t, 1, {.stride = 128}); };
  CHECK(port_text(graph_of(coarsest, x, {.free_sizes = true})->outputs[0]) ==
        "output: batch 1 output_size_2 output_size_3");
  const auto padded = [](X t) { return pad(t, {0, (128 - t.size(3) % 128) % 128}); };
  CHECK_ERROR(graph_of(padded, x, {.free_sizes = true}), "export_onnx", "no formula");
  // This one takes only multiples of 16.
  const auto patches = [](X t) { return t.reshape({-1, t.size(3) / 16, 16}) * (t.size(3) > 128 ? 2 : 3); };
  CHECK_ERROR(graph_of(patches, {zeros({1, 32, 1, 32})}, {.dynamic_axes = {{"input", {{3, "width"}}}}}),
              "export_onnx", "no formula");
}

TEST_CASE("an export refuses a result that depends on an earlier input") {
  for (const bool free_batch : {false, true}) {
    Tensor last = zeros({1, 3});
    const auto change = [&](const Tensor& x) { return x - std::exchange(last, x.rows(0, 1)); };
    CHECK_ERROR(graph_of(change, {randn({1, 3})}, {.free_batch = free_batch}), "export_onnx",
                "another tensor");
  }
}

TEST_CASE("an export keeps an op that the module leaves out where it would change nothing") {
  const auto to_even_width = [](const Tensor& x) { return x.size(3) % 2 == 0 ? x : pad(x, {0, 1}); };
  const auto graph = graph_of(to_even_width, {zeros({1, 1, 8, 8})}, {.free_sizes = true});
  REQUIRE(graph->nodes.back().type == "Pad");
  for (const int64_t width : {200, 201})
    CHECK(last_operand(*graph, 1, {1, 1, 5, width}) == std::vector<int64_t>{0, 0, 0, 0, 0, 0, 0, width % 2});
  const auto only_if_odd = [](const Tensor& x) { return x.size(3) % 2 == 0 ? x : exp(x); };
  CHECK_ERROR(graph_of(only_if_odd, {zeros({1, 1, 8, 8})}, {.free_sizes = true}), "export_onnx", "width = 33",
              "'unary'");
}

TEST_CASE("an export names what it cannot follow") {
  using X = const Tensor&;
  const Tensors x{zeros({2, 3})};
  const auto nested = [](const AnyModule& module) {
    return Sequential{ReLU(), std::move(Sequential().add("inner", module))};
  };
  CHECK_ERROR(graph_of(nested(squared_on_the_host), x), "export_onnx", "'my_square'", "'1.inner'");
  CHECK_ERROR(graph_of(nested([](X t) { return (max(t).item() > 0 ? t : -t) + t; }), x), "item()",
              "'1.inner'");
  CHECK_ERROR(graph_of([](X t) { return t * t.at({0, 1}); }, x), "export_onnx", "at()");
  CHECK_ERROR(graph_of([](X t) { return t * rand({}).item(); }, x), "export_onnx", "item()");
  CHECK_ERROR(graph_of([](X t) { return *t.mutable_data<float>() = 1, t; }, x), "export_onnx", "data()");
  CHECK_ERROR(graph_of([](X t) { return std::async(std::launch::async, [&] { return exp(t); }).get(); }, x,
                       {.free_batch = false}),
              "export_onnx", "other values", "this thread");

  // An op of one's own is fine if it is made of ops, and so is any work on constants.
  const auto straight_through = [](X t) {
    return record("straight_through", {t}, sign(t.detach()), {},
                  [](const Backward& c) { return Tensors{c.grad()}; });
  };
  CHECK(node_types(*graph_of(straight_through, x)) == Strings{"Sign"});
  const auto either_way = [](X t) { return is_in_onnx_export() ? t * t : squared_on_the_host(t); };
  CHECK(node_types(*graph_of(either_way, x)) == Strings{"Mul"});
  CHECK(!is_in_onnx_export());
  const Tensor scale = from_values({3}, {1, 2, 3});
  const auto graph = graph_of([&](X t) { return t * squared_on_the_host(scale) * max(scale).item(); }, x);
  CHECK(node_types(*graph) == Strings{"Mul", "Mul"});
  CHECK(near(initializer_named(*graph, "/tensor"), {1, 4, 9}));
}

DEVICE_TEST("an export leaves the module, the example and the random numbers as they were") {
  Sequential net = four_families();
  const BatchNormTensors own{
      {}, {}, zeros({5}, {DType::Float32, device}), ones({5}, {DType::Float32, device})};
  net.add([&](const Tensor& y) {
    return dropout(batch_norm(y, own, true, {.single_value = SingleValue::Allow}));
  });
  Sequential outer{relu_, std::ref(net)};
  outer.to(device);
  net[3].eval();
  net.at<SpatialBN>(1).freeze();
  const Tensor x = randn({2, 3, 6, 6}, {DType::Float32, device});
  const Tensor x_before = x.clone();
  const Tensors before = copies(net.state());
  manual_seed(3);
  const Tensor next = rand({4}, x.options());
  manual_seed(3);

  Tape tape;
  CHECK(graph_of(std::ref(outer), {x})->outputs.size() == 1);
  outer.add([](const Tensor&) -> Tensor { throw Error("mine"); });
  CHECK_ERROR(graph_of(std::ref(outer), {x}), "mine");
  check_state(net.state(), before);
  CHECK(near(own.running_mean, Values(5, 0)));
  CHECK(same(x, x_before));
  CHECK(same(rand({4}, x.options()), next));
  CHECK((net.training() && net[1].training() && !net[3].training() && net.at<SpatialBN>(1).frozen()));
  CHECK(needs_grad(net(x)));
}

TEST_CASE("an export takes back what forward() writes, and refuses a result that depends on it") {
  for (const bool in_place : {true, false}) {
    CallCounter counter;
    counter.in_place = in_place;
    CHECK(node_types(*graph_of(std::ref(counter), {randn({2})})) == Strings{"Mul"});
    counter.uses_count = true;
    CHECK_ERROR(graph_of(std::ref(counter), {randn({2})}), "export_onnx", "'calls'", "changes");
    CHECK(counter.calls.item() == 5);
    CHECK(!counter.started);
  }
}

DEVICE_TEST("an export's file is written whole or not at all") {
  const ScratchFolder folder;
  const std::string path = folder / "net.onnx";
  Sequential net{Linear(40, 30)};
  net.to(device);
  const Tensor x = zeros({1, 40}, {DType::Float32, device});
  if (!built_with("ONNX")) {
    CHECK_ERROR(export_onnx(net, x, path), "export_onnx", "libonnx-dev");
    return;
  }
  const std::vector<float> values = net.at<Linear>(0).weight.to_vector<float>();
  const std::string weights(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
  export_onnx(net, x, path, {.metadata = {{"classes", "chat, \u732b"}}});
  const std::string contents = read_file(path);
  for (const std::string& part : Strings{weights, "0.weight", "Gemm", "batch", "chat, \u732b"})
    CHECK(contents.find(part) != std::string::npos);
  export_onnx(net, x, path, {.metadata = {{"classes", "chat, \u732b"}}});
  CHECK(read_file(path) == contents);

  CHECK_ERROR(export_onnx(net, x, path, {.metadata = {{"classes", "caf\xe9"}}}), "export_onnx", "UTF-8");
  CHECK_ERROR(export_onnx(net, x.reshape({2, 20}), path), "linear");
  CHECK_ERROR(export_onnx(net, x, folder / "missing/net.onnx"), "missing/net.onnx");
  CHECK(read_file(path) == contents);
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path), {}) == 1);

  for (int turn = 0; turn < 2; ++turn) export_onnx(net, x, path, {.external_data = true});
  CHECK(read_file(path + ".data") == weights);
  CHECK(read_file(path).size() < 1000);
  CHECK(read_file(path).find("net.onnx.data") != std::string::npos);
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path), {}) == 2);
}
