#include <ballast/core/base/message.h>
#include <ballast/layers/io/detail/onnx/align.h>

#include <algorithm>
#include <map>
#include <optional>

namespace ballast::detail::exporter {
namespace {

// `op` as it leaves a tensor of this shape alone, if it can.
std::optional<TracedOp> without_effect(TracedOp op, const Shape& shape) {
  const auto numbers = [&](std::string_view name) -> std::vector<int64_t>& {
    return std::ranges::find(op.attributes, name, &OpAttribute::name)->integers;
  };
  if (op.name == "pad") {
    std::ranges::fill(numbers("padding"), 0);
  } else if (op.name == "slice") {
    const int64_t axis = numbers("axis")[0];
    numbers("start") = {0};
    numbers("end") = {shape[axis < 0 ? axis + shape.rank() : axis]};
    numbers("step") = {1};
  } else {
    // The rows of these take their sizes from the result, unless they have a factor.
    const bool resizes = op.name == "interpolate" || op.name.starts_with("adaptive_");
    if (!resizes || numbers("size").empty()) return {};
  }
  return op;
}

class Alignment {
 public:
  Alignment(const Trace& full, const Trace& other)
      : full_(full), other_(other), twins_(full.values.size(), kNone) {
    result.values = full.values;
    result.inputs = full.inputs;
    result.outputs = full.outputs;
    for (size_t input = 0; input < full.inputs; ++input)
      pair(static_cast<int>(input), static_cast<int>(input));
  }

  std::string run() {
    auto next = other_.ops.begin();
    for (const TracedOp& op : full_.ops) {
      std::string found =
          next == other_.ops.end() ? text("it ends before ", op.title()) : difference(op, *next);
      if (found.empty()) {
        for (size_t i = 0; i < op.outputs.size(); ++i) pair(op.outputs[i], next->outputs[i]);
        result.ops.push_back({op.name, op.layer, op.inputs, op.outputs, (next++)->attributes});
      } else if (full_.ops.size() - result.ops.size() <= static_cast<size_t>(other_.ops.end() - next) ||
                 !skip(op)) {
        return found;
      }
    }
    return difference(full_.outputs, other_.outputs, "the output");
  }

  Trace result;

 private:
  static constexpr int kNone = -2;

  void pair(int value, int twin) {
    twins_[value] = twin;
    result.values[value] = other_.values[twin];
  }

  bool skip(const TracedOp& op) {
    if (op.inputs.empty() || op.inputs[0] < 0) return false;
    const TracedValue input = result.values[op.inputs[0]];
    std::optional<TracedOp> idle = without_effect(op, input.shape);
    if (!idle) return false;
    result.ops.push_back(*std::move(idle));
    result.values[op.outputs[0]] = {input.shape, input.dtype};
    twins_[op.outputs[0]] = twins_[op.inputs[0]];
    sources_[op.outputs[0]] = source_of(op.inputs[0]);
    return true;
  }

  int source_of(int value) const { return sources_.contains(value) ? sources_.at(value) : value; }

  std::string difference(const std::vector<int>& own, const std::vector<int>& theirs,
                         const std::string& user) const {
    if (own.size() != theirs.size()) return text(user, " has another number of tensors");
    for (size_t i = 0; i < own.size(); ++i) {
      if (own[i] < 0 && theirs[i] < 0) continue;
      if (own[i] < 0 || theirs[i] < 0) return text(user, " gets other tensors");
      const TracedValue& a = full_.values[source_of(own[i])];
      const TracedValue& b = other_.values[theirs[i]];
      if (!b.constant.defined()) {
        if (twins_[own[i]] != theirs[i]) return text(user, " gets other tensors");
      } else if (a.key != b.key || (b.key.empty() && !a.constant.is(b.constant))) {
        return text(user, " gets another tensor ", b.shape, " that no op of this thread has made");
      }
    }
    return "";
  }

  std::string difference(const TracedOp& own, const TracedOp& theirs) const {
    if (own.name != theirs.name) return text("it runs ", theirs.title(), " in place of ", own.title());
    const auto alike = [](const OpAttribute& a, const OpAttribute& b) {
      return a.name == b.name && a.integers.size() == b.integers.size() && a.reals.size() == b.reals.size() &&
             (a.name != "axis" || a == b);
    };
    if (!std::ranges::equal(own.attributes, theirs.attributes, alike) ||
        own.outputs.size() != theirs.outputs.size())
      return text(own.title(), " gets other arguments");
    for (size_t i = 0; i < own.outputs.size(); ++i) {
      const TracedValue& a = full_.values[own.outputs[i]];
      const TracedValue& b = other_.values[theirs.outputs[i]];
      if (a.dtype != b.dtype || a.shape.rank() != b.shape.rank())
        return text(own.title(), " gives ", b.dtype, " ", b.shape, " in place of ", a.dtype, " ", a.shape);
    }
    return difference(own.inputs, theirs.inputs, own.title());
  }

  const Trace& full_;
  const Trace& other_;
  std::vector<int> twins_;      // for each value of `full`, that of `other`
  std::map<int, int> sources_;  // for the result of each op that `other` lacks, the value that it passes on
};

}  // namespace

std::string align_trace(const Trace& full, Trace& other) {
  Alignment alignment(full, other);
  std::string found = alignment.run();
  if (found.empty()) other = std::move(alignment.result);
  return found;
}

}  // namespace ballast::detail::exporter
