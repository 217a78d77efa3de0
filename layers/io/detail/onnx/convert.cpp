#include <ballast/autograd/detail/random_keeper.h>
#include <ballast/core/base/message.h>
#include <ballast/core/no_grad.h>
#include <ballast/core/runtime/access.h>
#include <ballast/layers/detail/modes.h>
#include <ballast/layers/detail/traced_module.h>
#include <ballast/layers/io/detail/onnx/convert.h>
#include <ballast/layers/io/detail/onnx/table.h>

#include <algorithm>
#include <array>

namespace ballast::detail::exporter {
namespace {

using Names = std::vector<std::string>;

Names port_names(const Names& given, const char* kind, size_t count) {
  expect(given.empty() || given.size() == count, kExport, "expected ", count, " ", kind, " name(s), got ",
         given.size());
  Names names = given;
  while (names.size() < count) names.push_back(count == 1 ? kind : text(kind, "_", names.size()));
  return names;
}

// The names of an input's free axes, by default.
std::map<int, std::string> usual_axes(const Tensor& x, const Tensors& examples, const OnnxOptions& options) {
  const auto first_of_rank = [&](int least) {
    return *std::ranges::find_if(examples, [=](const Tensor& other) { return other.rank() >= least; });
  };
  std::map<int, std::string> names;
  if (options.free_batch && x.rank() >= 1 && x.size(0) == first_of_rank(1).size(0)) names[0] = "batch";
  if (!options.free_sizes) return names;
  const Shape image = first_of_rank(3).shape();
  const int spatial = image.rank() - 2;
  if (x.rank() <= spatial || !std::equal(image.begin() + 2, image.end(), x.shape().end() - spatial))
    return names;
  constexpr std::array kNames{"width", "height", "depth"};
  for (int back = 0; back < spatial; ++back) {
    names[x.rank() - 1 - back] = spatial == 1 ? "length" : back < 3 ? kNames.at(back) : text("size_", back);
  }
  return names;
}

std::vector<FreeAxis> free_axes(const Tensors& examples, const Names& inputs, const OnnxOptions& options) {
  for (const auto& entry : options.dynamic_axes) {
    expect(std::ranges::count(inputs, entry.first) > 0, kExport,
           "expected the name of an input in dynamic_axes, such as '", inputs[0], "', got '", entry.first,
           "'");
  }
  expect(!options.free_sizes || std::ranges::any_of(examples, [](const Tensor& x) { return x.rank() >= 3; }),
         kExport, "expected an input [N, C, ...] with spatial axes for free_sizes, got ",
         examples[0].shape());
  std::vector<FreeAxis> axes;
  for (size_t input = 0; input < examples.size(); ++input) {
    const Tensor& x = examples[input];
    const auto own = options.dynamic_axes.find(inputs[input]);
    for (const auto& [given, name] :
         own != options.dynamic_axes.end() ? own->second : usual_axes(x, examples, options)) {
      const int axis = given < 0 ? given + x.rank() : given;
      expect(axis >= 0 && axis < x.rank() && !name.empty(), kExport, "expected an axis of ", x.shape(),
             " and a name in dynamic_axes, got ", given, " and '", name, "'");
      expect(x.size(axis) > 0, kExport, "expected an example with entries along the free axis '", name,
             "', got ", x.shape());
      auto known = std::ranges::find(axes, name, &FreeAxis::name);
      if (known == axes.end()) known = axes.insert(axes.end(), {name, {}, axis == 0});
      known->places.push_back({input, axis});
      const FreeAxis::Place first = known->places[0];
      expect(x.size(axis) == examples[first.input].size(first.axis), kExport,
             "expected one size for the axis '", name, "', got ", examples[first.input].size(first.axis),
             " and ", x.size(axis));
    }
  }
  // The batch comes first, so that the others can be tried with a small one.
  std::stable_partition(axes.begin(), axes.end(), [](const FreeAxis& axis) { return axis.is_batch; });
  return axes;
}

class Converter {
 public:
  Converter(Probes& probes, SizeFormulas& formulas, const Names& inputs, const Names& outputs)
      : traces_(probes.traces()), formulas_(formulas) {
    const Trace& trace = traces_[0];
    for (size_t value = 0; value < trace.values.size(); ++value) values_.push_back(described(value));
    for (const Names* names : {&inputs, &outputs}) {
      for (const std::string& name : *names) {
        expect(!name.empty() && graph->new_name(name) == name, kExport,
               "expected a name of its own for each input and output, got '", name, "'");
      }
    }
    for (const FreeAxis& axis : probes.axes())
      size_names_.emplace_back(values_[axis.places[0].input].size(axis.places[0].axis), axis.name);
    for (size_t input = 0; input < inputs.size(); ++input) {
      graph->inputs.push_back(port(inputs[input], input));
      define(input, {graph.get(), inputs[input], graph->inputs.back().type});
    }
    for (size_t index = 0; index < trace.values.size(); ++index) {
      const TracedValue& value = trace.values[index];
      if (value.constant.defined())
        define(index, graph->initializer(value.key.empty() ? "/tensor" : value.key, value.constant));
    }
    for (size_t op = 0; op < trace.ops.size(); ++op) add_op(op);

    graph->scope.clear();
    Wires results;
    for (size_t output = 0; output < outputs.size(); ++output) {
      graph->outputs.push_back(port(outputs[output], trace.outputs[output]));
      results.push_back(cast(values_[trace.outputs[output]], graph->outputs.back().type));
    }
    graph->finish(results);
  }

  std::unique_ptr<OnnxGraph> graph = std::make_unique<OnnxGraph>();

 private:
  Operand described(size_t value) const {
    Operand operand{{.type = computed_as(traces_[0].values[value].dtype)}};
    for (int axis = 0; axis < traces_[0].values[value].shape.rank(); ++axis) {
      Integers sizes;
      for (const Trace& trace : traces_) sizes.push_back(trace.values[value].shape[axis]);
      operand.sizes.emplace_back(std::move(sizes));
    }
    return operand;
  }

  void define(size_t value, const Wire& wire) {
    Operand& operand = values_[value];
    static_cast<Wire&>(operand) = cast(wire, operand.type);
    for (int axis = 0; axis < operand.rank(); ++axis) formulas_.add(operand, axis, operand.size(axis));
  }

  Port port(const std::string& name, size_t value) {
    Port result{name, element_of(traces_[0].values[value].dtype), {}};
    for (const Series& size : values_[value].sizes) {
      auto known = std::ranges::find(size_names_, size, &std::pair<Series, std::string>::first);
      if (size.is_fixed()) {
        result.sizes.emplace_back(size[0]);
        continue;
      }
      if (known == size_names_.end())
        known = size_names_.emplace(known, size, text(name, "_size_", result.sizes.size()));
      result.sizes.emplace_back(known->second);
    }
    return result;
  }

  void add_op(size_t index) {
    const Call call(traces_, index, values_, *graph, formulas_);
    const TracedOp& op = call.op();
    const auto row = op_rows().find(op.name);
    if (row == op_rows().end()) call.refuse("it has no form in ONNX");
    graph->scope = op.layer.empty() ? "" : "/" + op.layer;
    const Wires results = row->second(call);
    for (size_t i = 0; i < op.outputs.size(); ++i) define(op.outputs[i], results.at(i));
  }

  const std::vector<Trace>& traces_;
  SizeFormulas& formulas_;
  std::vector<Operand> values_;
  std::vector<std::pair<Series, std::string>> size_names_;
};

// Puts the module in inference mode, and records nothing. during() restores its modes and the random state.
class Inference {
 public:
  Inference(Module& module, const Tensors& examples) : modes_(module) {
    random_.keep(Device::CPU);
    for (const Tensor& x : examples) random_.keep(x.device());
    for (const auto& entry : module.state()) random_.keep(entry.second.device());
    module.eval();
  }

  template <class F>
  void during(const F& f) const {
    try {
      f();
    } catch (...) {
      restore();
      throw;
    }
    restore();
  }

 private:
  void restore() const {
    modes_.apply();
    random_.restore();
  }

  NoGrad paused_;
  Modes modes_;
  RandomKeeper random_;
};

}  // namespace

std::unique_ptr<OnnxGraph> convert_module(Module& module, const Tensors& examples,
                                          const OnnxOptions& options) {
  expect(!is_in_onnx_export(), kExport, "cannot be called from a module that is being exported");
  expect(!examples.empty(), kExport, "expected an example of each input, got none");
  for (const Tensor& x : examples) expect_tensor(kExport, "each example", x);
  const Names inputs = port_names(options.input_names, "input", examples.size());
  const std::vector<FreeAxis> axes = free_axes(examples, inputs, options);

  std::unique_ptr<OnnxGraph> graph;
  Inference(module, examples).during([&] {
    Probes probes(module, examples, axes);
    const std::vector<int>& results = probes.traces()[0].outputs;
    expect(!results.empty() && std::ranges::count(results, -1) == 0, kExport,
           "expected the module to return tensors, got ", results.empty() ? "none" : "an undefined one");
    const Names outputs = port_names(options.output_names, "output", results.size());
    // Whether the first sizes have given a formula or failed to, it takes more of them to be sure.
    SizeFormulas first;
    try {
      graph = Converter(probes, first, inputs, outputs).graph;
    } catch (const Error&) {
      if (!first.has_guessed()) throw;
    }
    if (!first.has_guessed()) return;
    probes.widen();
    SizeFormulas second;
    graph = Converter(probes, second, inputs, outputs).graph;
  });
  graph->name = module_type(module);
  return graph;
}

}  // namespace ballast::detail::exporter

bool ballast::is_in_onnx_export() { return detail::OpObserver::current != nullptr; }
