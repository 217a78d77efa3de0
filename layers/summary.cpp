#include <ballast/autograd/tape.h>
#include <ballast/core/base/strings.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/detail/tensor_lists.h>
#include <ballast/layers/detail/modes.h>
#include <ballast/layers/detail/running_state.h>
#include <ballast/layers/detail/shape_log.h>
#include <ballast/layers/detail/traced_module.h>
#include <ballast/layers/summary.h>

#include <array>
#include <iomanip>

namespace ballast {

using namespace detail;

namespace {

int64_t count(const NamedTensors& tensors, bool only_learning = false) {
  int64_t total = 0;
  for (const auto& [name, x] : tensors) total += !only_learning || x.requires_grad() ? x.numel() : 0;
  return total;
}

std::string shapes_text(const std::vector<Shape>& shapes) { return shapes.empty() ? "-" : list_text(shapes); }

}  // namespace

std::string summary(Module& module, const Tensor& input) {
  expect_tensor("summary", "the input", input);
  return summary(module, Tensors{input});
}

std::string summary(Module& module, const Tensors& inputs) {
  const NoGrad paused;
  ShapeLog log;
  const Tensors copies = copies_of(inputs);
  Modes(module).kept_during([&] {
    module.eval();
    return RunningState(module).during([&] { return module.call(copies); });
  });

  std::vector<std::array<std::string, 4>> rows{{"module", "type", "output", "parameters"}};
  module.for_each_module([&](const std::string& prefix, Module& child) {
    rows.push_back({prefix.empty() ? "(all)" : prefix.substr(0, prefix.size() - 1), module_type(child),
                    shapes_text(log.shapes[&child]), text(count(child.named_parameters()))});
  });
  std::array<int, 4> widths{};
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], static_cast<int>(row[i].size()) + 2);
  }
  std::string table;
  for (const auto& row : rows) {
    for (size_t i = 0; i < 3; ++i) table += row[i] + std::string(widths[i] - row[i].size(), ' ');
    table += text(std::setw(widths[3] - 2), row[3], "\n");
  }
  return table + text(count(module.named_parameters()), " parameters, of which ",
                      count(module.named_parameters(), true), " learn; ", count(module.named_buffers()),
                      " values in buffers\n");
}

}  // namespace ballast
