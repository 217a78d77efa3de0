#include <ballast/autograd/detail/labels.h>
#include <ballast/autograd/detail/losses.h>
#include <ballast/autograd/loss.h>
#include <ballast/autograd/reduce.h>
#include <ballast/autograd/tape.h>
#include <ballast/core/ops/loss.h>
#include <ballast/core/runtime/faults.h>
#include <ballast/core/runtime/op_observer.h>

namespace ballast {

using namespace detail;

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const CrossEntropyOptions& options) {
  if (options.reduction == Reduction::BatchMean) {
    CrossEntropyOptions each = options;
    each.reduction = Reduction::None;
    return reduce_loss(cross_entropy(logits, labels, each), options.reduction);
  }
  const bool soft = logits.defined() && labels.defined() && is_floating(labels.dtype()) &&
                    labels.rank() == logits.rank() && logits.rank() >= 2;
  if (observed() && !soft)
    return observe("cross_entropy", {logits, labels, options.weight},
                   {{"reduction", options.reduction},
                    {"label_smoothing", options.label_smoothing},
                    {"ignore_index", options.ignore_index}},
                   [&] { return cross_entropy(logits, labels, options); });
  constexpr const char* kOp = "cross_entropy";
  const Tensor targets = soft ? labels : checked_labels(kOp, logits, labels);
  expect_fraction(kOp, "label_smoothing", options.label_smoothing);
  const TensorOptions wide{wide_type(logits.dtype()), logits.device()};
  if (options.weight.defined()) {
    expect_matches(kOp, "the class weights", options.weight, {logits.size(1)}, wide.dtype, wide.device);
    expect(!needs_grad(options.weight), kOp, "has no gradient for its class weights; pass their detach()");
  }
  if (soft) return cross_entropy_with_probabilities(logits, labels, options);
  const auto problem = [split = split_at(logits, 1), smoothing = options.label_smoothing,
                        ignored = options.ignore_index](const Tensors& t) {
    return CrossEntropy{t[0], split, t[1], t[2], smoothing, ignored, t[3], t[4]};
  };
  const Tensor weight_sum =
      options.weight.defined() && options.label_smoothing != 0 ? sum(options.weight) : Tensor();
  Tensors saved{logits, targets, options.weight, empty({3, targets.numel()}, wide), weight_sum, {}};
  const Tensor terms = empty({2, targets.numel()}, wide);
  launch(wide.device, CrossEntropyForward{terms, problem(saved)});
  report_host_faults(wide.device);

  Tensor loss = terms.rows(0, 1).reshape(targets.shape());
  if (options.reduction == Reduction::Mean) {
    saved[5] = sum(terms, {1});
    loss = empty({}, wide);
    launch(wide.device, WeightedMean{loss, saved[5]});
  }
  if (options.reduction == Reduction::Sum) loss = sum(loss);
  return record(kOp, {logits}, loss, saved, [problem](const Backward& c) {
    const Tensor dlogits = empty_like(c.saved(0));
    launch(dlogits.device(),
           CrossEntropyBackward{dlogits, c.grad(), c.saved(5),
                                problem({c.saved(0), c.saved(1), c.saved(2), c.saved(3), c.saved(4)})});
    return Tensors{dlogits};
  });
}

}  // namespace ballast
