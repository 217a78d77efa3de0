#include <ballast/autograd/detail/tape_state.h>
#include <ballast/autograd/recompute.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/detail/journal.h>
#include <ballast/core/detail/lineage.h>
#include <ballast/core/detail/repetition.h>
#include <ballast/core/detail/tensor_lists.h>
#include <ballast/core/dist/detail/lockstep_group.h>

#include <algorithm>

namespace ballast {

using namespace detail;

namespace {

// Stands for `x` on an inner tape.
Tensor inner_leaf(const Tensor& x, bool learning) {
  if (!x.defined()) return x;
  Tensor leaf = x.detach();
  impl(leaf).requires_grad = learning;
  return leaf;
}

struct RecomputeNode {
  std::function<Tensors(const Tensors&)> function;
  size_t inputs = 0;
  Tensors keys{};
  Tensors leaves{};               // that the function reads
  std::vector<size_t> outputs{};  // those that have a gradient
  Journal changes{};

  Tensors operator()(const Backward& context) {
    const Journal later = changes.present();
    changes.undo();
    try {
      Tensors gradients = repeat(context);
      later.undo();
      return gradients;
    } catch (...) {
      later.undo();
      throw;
    }
  }

  Tensors repeat(const Backward& context) {
    Tensors own;
    Tensors wanted;
    for (size_t i = 0; i < inputs; ++i) {
      own.push_back(inner_leaf(context.saved(i), context.needs(i)));
      if (context.needs(i)) wanted.push_back(own.back());
    }
    wanted.insert(wanted.end(), leaves.begin(), leaves.end());
    TapeState tape;
    tape.calls_leaf_hooks = false;
    const Tensors again = [&] {
      const Repetition scope(Repetition::Run::Repeat, keys);
      return function(copies_of(own));
    }();
    expect(again.size() > outputs.back(), "recompute", "expected as many outputs as in the first run, got ",
           again.size());
    Tensors ends;
    Tensors end_gradients;
    for (const size_t output : outputs) {
      end_gradients.push_back(context.grad(ends.size()));
      ends.push_back(again[output]);
    }
    Tensors gradients = tape.gradients(ends, end_gradients, wanted);
    for (size_t i = 0; i < inputs; ++i) {
      if (!context.needs(i)) gradients.emplace(gradients.begin() + static_cast<int64_t>(i));
    }
    return gradients;
  }
};

}  // namespace

Tensors recompute_many(const std::function<Tensors(const Tensors&)>& function, const Tensors& inputs,
                       const Tensors& constants) {
  expect(function != nullptr, "recompute", "expected a function, got an empty one");
  if (TapeState::recording() == nullptr) return function(inputs);

  Tensors own;
  for (const Tensor& x : inputs) {
    own.push_back(inner_leaf(x, needs_grad(x)));
    if (x.defined() && impl(x).tape.expired()) warn_if_cut("recompute", x);
  }
  RecomputeNode node{function, inputs.size()};
  Tensors results;
  Tensors recorded;
  {
    // The first run has a tape too, dropped at once: it tells which leaves the function reads.
    const TapeState scout;
    const Repetition first(Repetition::Run::First, node.keys);
    const Journal::Scope journal(node.changes);
    results = function(copies_of(own));
    for (size_t i = 0; i < results.size(); ++i) {
      if (!scout.tracks(results[i])) continue;
      node.outputs.push_back(i);
      // Apart from the function's own tensors, and recorded even if it is a leaf.
      recorded.push_back(results[i].clone().detach());
    }
    node.leaves = scout.leaves();
  }
  if (recorded.empty()) return results;
  expect(node.changes.empty() || lockstep_group() == nullptr, "recompute",
         "the function changes a tensor in place, which parts that take turns cannot repeat; pass a Module "
         "that lists it as a buffer");
  std::erase_if(node.leaves, [&](const Tensor& leaf) {
    return std::any_of(own.begin(), own.end(), [&](const Tensor& x) { return x.is(leaf); });
  });

  Tensors all = inputs;
  all.insert(all.end(), node.leaves.begin(), node.leaves.end());
  Tensors saved = all;
  saved.insert(saved.end(), constants.begin(), constants.end());
  const std::vector<size_t> places = node.outputs;
  recorded = record_many("recompute", all, recorded, saved, std::move(node));
  for (size_t i = 0; i < places.size(); ++i) results[places[i]] = recorded[i];
  return results;
}

Tensor recompute(const std::function<Tensor(const Tensor&)>& function, const Tensor& x,
                 const Tensors& constants) {
  expect(function != nullptr, "recompute", "expected a function, got an empty one");
  expect_tensor("recompute", "the input", x);
  const auto listed = [function](const Tensors& inputs) {
    const Tensor y = function(inputs[0]);
    expect_tensor("recompute", "the function's result", y);
    return Tensors{y};
  };
  return recompute_many(listed, {x}, constants)[0];
}

}  // namespace ballast
