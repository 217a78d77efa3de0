#include <ballast/autograd/arithmetic.h>
#include <ballast/autograd/indexing.h>
#include <ballast/core/base/message.h>
#include <ballast/core/random.h>
#include <ballast/core/runtime/access.h>
#include <ballast/layers/io/detail/onnx/align.h>
#include <ballast/layers/io/detail/onnx/probes.h>

#include <algorithm>

namespace ballast::detail::exporter {
namespace {

// A size that is rounded to a multiple of this, or divided by it, looks constant until the axis is longer.
constexpr int64_t kLongestPeriod = 128;

// Values like those of `x`, so that labels stay labels and probabilities stay probabilities.
Tensor resized(Tensor x, int axis, int64_t size) {
  while (x.size(axis) < size) x = concat({x, x}, axis);
  return slice(x, axis, 0, size);
}

Tensor disturbed(const Tensor& x) {
  if (is_floating(x.dtype())) return x * 0.9 + rand(x.shape(), x.options()) * 0.1;
  if (x.numel() < 2) return x;
  const Tensor flat = x.reshape({-1});
  return concat({flat.rows(1, x.numel() - 1), flat.rows(0, 1)}).reshape(x.shape()).to(x.layout());
}

int64_t rounded_up(int64_t size) { return (size + 31) / 32 * 32; }

}  // namespace

Probes::Probes(Module& module, Tensors examples, std::vector<FreeAxis> axes)
    : module_(module), examples_(std::move(examples)), axes_(std::move(axes)) {
  // A first pass may fill caches, which all later ones find as constants.
  const std::string problem = trace_forward(module_, examples_).problem;
  expect(problem.empty(), kExport, problem);
  keep(trace_forward(module_, examples_), "the example");
  for (const FreeAxis& axis : axes_) {
    example_sizes_.push_back(examples_[axis.places[0].input].size(axis.places[0].axis));
    tried_.push_back({example_sizes_.back()});
  }
  usual_ = example_sizes_;
  taken_ = tried_;

  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    const int64_t size = example_sizes_[axis];
    const int64_t round = rounded_up(size);
    if (axes_[axis].is_batch) {
      vary(axis, {1, 2, 3, 5});
    } else {
      // One above and one below a multiple of 32 stay odd through five halvings that round up, or down. That
      // tells the size of a skip connection from twice the size below it.
      vary(axis, {round + 1, round + 31, size + 6, 2 * round, size - size / 4, size / 2 + 1});
    }
    // Many networks take only multiples of some number.
    for (int64_t step = 1; size % step == 0; step *= 2)
      vary(axis, {size - step, size + step, size + 2 * step}, 4);
    vary(axis, {2 * size, 3 * size}, 3);
    expect(taken_[axis].size() >= 3, kExport, "cannot leave the axis '", axes_[axis].name,
           "' free, since the module takes too few other sizes than ", size,
           "; keep it fixed, with free_batch, free_sizes or dynamic_axes. ", last_failure_);
    if (axes_[axis].is_batch) {
      usual_[axis] = std::ranges::min(taken_[axis]);
    } else if (std::ranges::max(taken_[axis]) <= kLongestPeriod) {
      vary(axis, {kLongestPeriod + 5, (kLongestPeriod / size + 1) * size}, taken_[axis].size() + 1);
    }
  }
  // All axes at once. With none, it is the values alone that change.
  Sizes together;
  for (size_t axis = 0; axis < axes_.size(); ++axis) together.push_back(taken_[axis][1 + (axis + 1) % 2]);
  if (axes_.size() != 1) try_sizes(together);
  // What a module keeps of one input, outside its state, shows only in the pass after it.
  if (axes_.empty()) try_sizes(together);
  // Code that crops or pads each axis only where it must does all of that here.
  if (std::ranges::count(axes_, false, &FreeAxis::is_batch) < 2) return;
  for (const int64_t excess : {1, 31}) {
    for (size_t axis = 0; axis < axes_.size(); ++axis)
      together[axis] = axes_[axis].is_batch ? usual_[axis] : rounded_up(example_sizes_[axis]) + excess;
    try_sizes(together);
  }
}

void Probes::widen() {
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    const int64_t size = example_sizes_[axis];
    if (axes_[axis].is_batch) {
      vary(axis, {4, 6, 7, 12, 17});
    } else {
      vary(axis, {size + 1, size + 2, size + 3, size + 12, size + 21, rounded_up(size) + 64, size / 3});
    }
  }
}

void Probes::vary(size_t axis, const std::vector<int64_t>& candidates, size_t enough) {
  for (const int64_t size : candidates) {
    if (size < 1 || taken_[axis].size() >= enough || std::ranges::count(tried_[axis], size) > 0) continue;
    tried_[axis].push_back(size);
    Sizes sizes = usual_;
    sizes[axis] = size;
    if (try_sizes(sizes)) taken_[axis].push_back(size);
  }
}

// Where the module itself throws, the graph has nothing to agree with.
bool Probes::try_sizes(const Sizes& sizes) {
  Trace trace;
  try {
    Tensors inputs = examples_;
    for (size_t axis = 0; axis < axes_.size(); ++axis) {
      for (const FreeAxis::Place& place : axes_[axis].places)
        inputs[place.input] = resized(inputs[place.input], place.axis, sizes[axis]);
    }
    for (Tensor& x : inputs) x = disturbed(x);
    trace = trace_forward(module_, inputs);
  } catch (const std::exception& error) {
    last_failure_ = text("With ", describe_sizes(sizes), " it throws: ", error.what());
    return false;
  }
  keep(std::move(trace), describe_sizes(sizes));
  return true;
}

void Probes::keep(Trace trace, std::string description) {
  expect(trace.problem.empty(), kExport, trace.problem);
  for (TracedValue& value : trace.values) {
    if (!value.constant.defined() || !value.key.empty()) continue;
    const std::string_view bytes = bytes_of(value.constant);
    value.constant = constants_.try_emplace({describe(value.constant), bytes}, value.constant).first->second;
  }
  traces_.push_back(std::move(trace));
  descriptions_.push_back(std::move(description));
}

const std::vector<Trace>& Probes::traces() {
  const auto length = [](const Trace& trace) { return trace.ops.size(); };
  const size_t longest = std::ranges::max_element(traces_, {}, length) - traces_.begin();
  for (size_t i = 0; i < traces_.size(); ++i) {
    const std::string found = i == longest ? "" : align_trace(traces_[longest], traces_[i]);
    expect(found.empty(), kExport, "with ", descriptions_[i], " the module does not compute as with ",
           descriptions_[longest], ": ", found,
           axes_.empty()
               ? ""
               : "; a free axis allows no loop over it, and no branch on its size, so keep it fixed");
  }
  return traces_;
}

std::string Probes::describe_sizes(const Sizes& sizes) const {
  std::string words;
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    if (sizes[axis] != example_sizes_[axis])
      words += text(words.empty() ? "" : " and ", axes_[axis].name, " = ", sizes[axis]);
  }
  return words.empty() ? "other values in its input" : words;
}

}  // namespace ballast::detail::exporter
