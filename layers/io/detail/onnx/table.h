#pragma once

#include <ballast/layers/io/detail/onnx/probes.h>
#include <ballast/layers/io/detail/onnx/sizes.h>

// The table from traced ops to ONNX nodes. A new op with a kernel takes one row, in the file of its family.
namespace ballast::detail::exporter {

// A traced value in the graph.
struct Operand : Wire {
  std::vector<Series> sizes{};

  int64_t rank() const { return std::ssize(sizes); }
  // A negative axis counts from the end.
  int64_t axis(int64_t given) const { return given < 0 ? given + rank() : given; }
  Integers axes(Integers given) const {
    for (int64_t& each : given) each = axis(each);
    return given;
  }
  const Series& size(int64_t given) const { return sizes.at(axis(given)); }
  // The same size as an int64 scalar in the graph.
  Wire length(int64_t given) const;
};

// One op of the trace, as its row sees it.
class Call {
 public:
  Call(const std::vector<Trace>& traces, size_t index, const std::vector<Operand>& values, OnnxGraph& graph,
       SizeFormulas& formulas)
      : traces_(traces), index_(index), values_(values), graph_(graph), formulas_(formulas) {}

  const TracedOp& op() const { return traces_[0].ops[index_]; }
  OnnxGraph& graph() const { return graph_; }
  size_t count() const { return op().inputs.size(); }
  // An input that the caller left out is false.
  Operand operator[](size_t input) const;
  Wires inputs() const;
  // It has its sizes and type, but no wire yet.
  const Operand& result(size_t output = 0) const { return values_[op().outputs.at(output)]; }
  DType result_dtype() const { return traces_[0].values[op().outputs[0]].dtype; }

  // Attributes that ONNX wants as constants. These throw if they follow a free axis.
  int64_t fixed(const Series& number, std::string_view role) const;
  Integers integers(std::string_view name) const;
  int64_t integer(std::string_view name) const { return integers(name).at(0); }
  template <class Enum>
  Enum choice(std::string_view name) const {
    return static_cast<Enum>(integer(name));
  }
  double real(std::string_view name) const;
  const std::vector<double>& reals(std::string_view name) const;

  // Whether an optional attribute was given.
  bool has(std::string_view name) const {
    return !attribute(0, name).reals.empty() || !attribute(0, name).integers.empty();
  }

  // Attributes that may follow a free axis.
  std::vector<Series> series(std::string_view name) const;
  bool is(std::string_view name, double value) const;
  // These are constants, or else the graph works them out: a scalar of the given type, and int64 [n].
  Wire scalar(std::string_view name, Element type) const;
  Wire list(const std::vector<Series>& numbers) const;

  Wire reshaped(const Operand& x, const std::vector<Series>& sizes) const;
  [[noreturn]] void refuse(const std::string& reason) const;

 private:
  const OpAttribute& attribute(size_t trace, std::string_view name) const;

  const std::vector<Trace>& traces_;
  size_t index_;
  const std::vector<Operand>& values_;
  OnnxGraph& graph_;
  SizeFormulas& formulas_;
};

// What a row returns. Each is then cast to the type of the op's result.
struct Results : Wires {
  Results(const Wire& only) : Wires{only} {}
  Results(Wires all) : Wires(std::move(all)) {}
};

using Rows = std::map<std::string_view, Results (*)(const Call&)>;

Rows elementwise_rows();
Rows integer_rows();
Rows tensor_rows();
Rows reduction_rows();
Rows spatial_rows();
Rows resize_rows();
Rows norm_rows();
Rows attention_rows();
// All of those, by the names that ops give to observe().
const Rows& op_rows();

// A formula of core/ops/unary.h, with the call's attributes "formula", "a" and "b".
Wire apply_formula(const Call& call, const Wire& x);
// For an int64 x and an exponent of 0 or more.
Wire integer_power_of(const Wire& x, int64_t exponent);
// Random dropout, with the probability in the attribute `p`.
Wire apply_dropout(const Call& call, const Wire& x, const char* p);
// x where it is positive, and else x times its slope, which is one of those that prelu() takes.
Wire apply_slopes(const Wire& x, int64_t rank, const Operand& slopes);

}  // namespace ballast::detail::exporter
