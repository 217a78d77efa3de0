#include <ballast/core/base/message.h>
#include <ballast/core/runtime/access.h>
#include <ballast/layers/io/detail/onnx/graph.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <set>

namespace ballast::detail::exporter {
namespace {

// In the order of DType.
constexpr std::array kElements{Element::Half,  Element::BFloat16, Element::Float, Element::Double,
                               Element::UInt8, Element::Int32,    Element::Int64};

}  // namespace

Element element_of(DType dtype) { return kElements.at(static_cast<size_t>(dtype)); }

Element computed_as(DType dtype) { return dtype == DType::BFloat16 ? Element::Float : element_of(dtype); }

Wire Wire::scalar(double value) const { return graph->constant({}, {value}, type); }

Wire Wire::list(const Integers& values) const { return graph->integers({std::ssize(values)}, values); }

std::string OnnxGraph::new_name(const std::string& wanted) {
  std::string candidate = wanted;
  while (!names_.try_emplace(candidate, 0).second) candidate = text(wanted, "_", ++names_[wanted]);
  return candidate;
}

Wire OnnxGraph::initializer(const std::string& wanted, const Tensor& values) {
  initializers.emplace_back(new_name(wanted), values);
  return {this, initializers.back().first, element_of(values.dtype())};
}

Wire OnnxGraph::stored_once(const Tensor& values) {
  std::string key = describe(values);
  key += bytes_of(values);
  Wire& wire = constants_[key];
  if (!wire) wire = initializer("/constant", values);
  return wire;
}

Wire OnnxGraph::constant(const Shape& shape, const std::vector<double>& values, Element type) {
  const auto dtype = static_cast<DType>(std::ranges::find(kElements, type) - kElements.begin());
  return stored_once(from_values(shape, values, {dtype}));
}

Wire OnnxGraph::integers(const Shape& shape, const Integers& values) {
  const Tensor x = empty(shape, {DType::Int64});
  std::ranges::copy(values, write<int64_t>(x));
  return stored_once(x);
}

Wires OnnxGraph::add(const char* type, const Wires& operands, NodeAttributes attributes,
                     const std::vector<Element>& types) {
  OnnxNode added{type, new_name(text(scope, "/", type)), {}, {}, std::move(attributes)};
  for (const Wire& operand : operands) added.inputs.push_back(operand.name);
  while (!added.inputs.empty() && added.inputs.back().empty()) added.inputs.pop_back();
  Wires results;
  for (const Element element : types) {
    added.outputs.push_back(new_name(added.name + "_output"));
    results.push_back({this, added.outputs.back(), element});
  }
  nodes.push_back(std::move(added));
  return results;
}

void OnnxGraph::finish(const Wires& results) {
  std::set<std::string> computed;
  for (const OnnxNode& each : nodes) computed.insert(each.outputs.begin(), each.outputs.end());
  std::map<std::string, std::string> renamed;
  std::set<std::string> needed;
  for (size_t i = 0; i < results.size(); ++i) {
    // An input, a constant or an earlier output has a name already.
    const Wire own = computed.erase(results[i].name) > 0 ? results[i] : node("Identity", {results[i]});
    renamed[own.name] = outputs[i].name;
    needed.insert(own.name);
  }
  std::vector<OnnxNode> kept;
  for (auto each = nodes.rbegin(); each != nodes.rend(); ++each) {
    if (std::ranges::none_of(each->outputs, [&](const std::string& wire) { return needed.contains(wire); }))
      continue;
    needed.insert(each->inputs.begin(), each->inputs.end());
    for (std::vector<std::string>* wires : {&each->inputs, &each->outputs}) {
      for (std::string& wire : *wires) {
        if (const auto found = renamed.find(wire); found != renamed.end()) wire = found->second;
      }
    }
    kept.push_back(std::move(*each));
  }
  std::ranges::reverse(kept);
  nodes = std::move(kept);
  std::erase_if(initializers, [&](const auto& entry) { return !needed.contains(entry.first); });
}

Wire node(Element result, const char* type, const Wires& operands, NodeAttributes attributes) {
  return operands.at(0).graph->add(type, operands, std::move(attributes), {result})[0];
}

Wire node(const char* type, const Wires& operands, NodeAttributes attributes) {
  return node(operands.at(0).type, type, operands, std::move(attributes));
}

Wire cast(const Wire& x, Element type) {
  if (!x || x.type == type) return x;
  if (type == Element::Bool && !x.flags.empty()) return {x.graph, x.flags, type};
  Wire y = node(type, "Cast", {x}, {{"to", static_cast<int>(type)}});
  y.flags = x.type == Element::Bool ? x.name : x.flags;
  return y;
}

Wire operator+(const Wire& a, const Wire& b) { return node("Add", {a, b}); }
Wire operator-(const Wire& a, const Wire& b) { return node("Sub", {a, b}); }
Wire operator*(const Wire& a, const Wire& b) { return node("Mul", {a, b}); }
Wire operator/(const Wire& a, const Wire& b) { return node("Div", {a, b}); }

Wire holds(const Wire& a, const char* relation, const Wire& b) {
  return node(Element::Bool, relation, {a, b});
}

Wire choose(const Wire& condition, const Wire& a, const Wire& b) {
  return node(a.type, "Where", {cast(condition, Element::Bool), a, b});
}

Wire reduced(const char* type, const Wire& x, const Integers& axes, bool keep) {
  if (axes.empty()) return x;
  if (std::string_view(type) == "ReduceSum") return node(type, {x, x.list(axes)}, {{"keepdims", keep}});
  return node(type, {x}, {{"axes", axes}, {"keepdims", keep}});
}

Wire reshaped(const Wire& x, const Integers& shape) { return node("Reshape", {x, x.list(shape)}); }

Wire transposed(const Wire& x, const Integers& order) {
  return std::ranges::is_sorted(order) ? x : node("Transpose", {x}, {{"perm", order}});
}

Wire swapped(const Wire& x, int64_t rank, int64_t first) {
  Integers order = counting(0, rank);
  std::swap(order[first], order[first + 1]);
  return transposed(x, order);
}

Wire unsqueezed(const Wire& x, const Integers& axes) {
  return axes.empty() ? x : node("Unsqueeze", {x, x.list(axes)});
}

Wire squeezed(const Wire& x, const Integers& axes) {
  return axes.empty() ? x : node("Squeeze", {x, x.list(axes)});
}

Wire picked(const Wire& x, int64_t axis, const Wire& positions) {
  return node("Gather", {x, positions}, {{"axis", axis}});
}

Wire joined(const Wires& parts, int64_t axis) {
  return parts.size() == 1 ? parts[0] : node("Concat", parts, {{"axis", axis}});
}

Wire shape_of(const Wire& x) { return node(Element::Int64, "Shape", {x}); }

// Not by Shape's own start and end, which several runtimes lack.
Wire shape_of(const Wire& x, int64_t first, int64_t end) {
  return node("Slice", {shape_of(x), x.list({first}), x.list({end})});
}

Wire count_to(const Wire& end) { return node("Range", {end.scalar(0), end, end.scalar(1)}); }

Integers counting(int64_t first, int64_t end) {
  Integers numbers(std::max<int64_t>(end - first, 0));
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

}  // namespace ballast::detail::exporter
