// The losses that are made of other ops. They compute in the wide type of their input.
#include <ballast/autograd/activations.h>
#include <ballast/autograd/arithmetic.h>
#include <ballast/autograd/compare.h>
#include <ballast/autograd/detail/axes.h>
#include <ballast/autograd/detail/elementwise.h>
#include <ballast/autograd/detail/labels.h>
#include <ballast/autograd/detail/losses.h>
#include <ballast/autograd/indexing.h>
#include <ballast/autograd/reduce.h>
#include <ballast/autograd/shapes.h>
#include <ballast/autograd/softmax.h>

#include <cmath>
#include <numbers>

namespace ballast {

using namespace detail;

namespace {

struct Operands {
  Tensor input, target;
};

// The target may have any type, so that a mask serves as it is.
Operands wide_operands(const char* op, const Tensor& input, const Tensor& target) {
  expect_floating(op, "input", input);
  expect_tensor(op, "the target", target);
  expect_matches(op, "the target", target, input.shape(), target.dtype(), input.device());
  const TensorOptions wide{wide_type(input.dtype()), input.device(), input.layout()};
  return {input.to(wide), target.to(wide)};
}

Tensor difference(const char* op, const Tensor& input, const Tensor& target) {
  const Operands t = wide_operands(op, input, target);
  return t.input - t.target;
}

// `values` times an optional factor of the user's, which broadcasts to them.
Tensor scaled_by(const char* op, const char* role, const Tensor& factor, const Tensor& values) {
  if (!factor.defined()) return values;
  expect_matches(op, role, factor, factor.shape(), factor.dtype(), values.device());
  expect(broadcast_shapes(op, values.shape(), factor.shape()) == values.shape(), op, "expected ", role,
         " to broadcast to ", values.shape(), ", got ", factor.shape());
  return weighted(op, factor.to(values.dtype()), values);
}

// -log(sigmoid(z)) = softplus(-z). Each side has its own term, so that neither tail cancels.
Tensor logistic_loss(const char* op, const Tensor& z, const Tensor& positive, const Tensor& negative) {
  return weighted(op, positive, softplus(-z, 1, INFINITY)) + weighted(op, negative, softplus(z, 1, INFINITY));
}

// Half the square up to `delta`, and from there its tangent.
Tensor huber_terms(const Tensor& gap, double delta) {
  const Tensor slope = clamp(gap.detach(), -delta, delta);
  return slope * (gap - slope * 0.5);
}

}  // namespace

Tensor detail::reduce_loss(const Tensor& terms, Reduction reduction) {
  if (reduction == Reduction::None) return terms;
  if (reduction == Reduction::Sum || terms.numel() == 0 || terms.rank() == 0) return sum(terms);
  return reduction == Reduction::Mean ? mean(terms) : sum(mean(terms, {0}));
}

Tensor detail::cross_entropy_with_probabilities(const Tensor& logits, const Tensor& probabilities,
                                                const CrossEntropyOptions& options) {
  constexpr const char* kOp = "cross_entropy";
  Operands t = wide_operands(kOp, logits, probabilities);
  const double smoothing = options.label_smoothing;
  if (smoothing != 0) t.target = t.target * (1 - smoothing) + smoothing / static_cast<double>(logits.size(1));
  if (options.weight.defined()) t.target = t.target * along_axis(options.weight, 1, logits.rank());
  return reduce_loss(0 - sum(weighted(kOp, t.target, log_softmax(t.input, 1)), {1}), options.reduction);
}

Tensor mse_loss(const Tensor& input, const Tensor& target, Reduction reduction) {
  const Tensor gap = difference("mse_loss", input, target);
  return reduce_loss(gap * gap, reduction);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, Reduction reduction) {
  return reduce_loss(abs(difference("l1_loss", input, target)), reduction);
}

Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberOptions& options) {
  expect(options.delta > 0 && std::isfinite(options.delta), "huber_loss",
         "expected a finite delta above 0, got ", options.delta);
  return reduce_loss(huber_terms(difference("huber_loss", input, target), options.delta), options.reduction);
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1Options& options) {
  expect_at_least("smooth_l1_loss", "beta", options.beta, 0);
  const Tensor gap = difference("smooth_l1_loss", input, target);
  return reduce_loss(options.beta == 0 ? abs(gap) : huber_terms(gap, options.beta) / options.beta,
                     options.reduction);
}

Tensor kl_div(const Tensor& log_probabilities, const Tensor& target, const KLDivOptions& options) {
  const Operands t = wide_operands("kl_div", log_probabilities, target);
  const Tensor share = options.log_target ? exp(t.target) : t.target;
  const Tensor absent = eq(share, 0);
  const Tensor log_share = options.log_target ? t.target : log(where(absent, 1, share));
  return reduce_loss(share * where(absent, 0, log_share - t.input), options.reduction);
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const BCEWithLogitsOptions& options) {
  constexpr const char* kOp = "binary_cross_entropy_with_logits";
  const Operands t = wide_operands(kOp, logits, target);
  const Tensor terms =
      logistic_loss(kOp, t.input, scaled_by(kOp, "pos_weight", options.pos_weight, t.target), 1 - t.target);
  return reduce_loss(scaled_by(kOp, "the weight", options.weight, terms), options.reduction);
}

Tensor sigmoid_focal_loss(const Tensor& logits, const Tensor& target, const FocalOptions& options) {
  constexpr const char* kOp = "sigmoid_focal_loss";
  const Operands t = wide_operands(kOp, logits, target);
  expect(options.alpha <= 1, kOp, "expected an alpha in [0, 1], or a negative one for none, got ",
         options.alpha);
  expect_at_least(kOp, "gamma", options.gamma, 0);
  const Tensor negative = 1 - t.target;
  // The bounds change no value. They keep an infinite loss from meeting a slope of 0, and the infinite slope
  // of a power below 1 from meeting a loss of 0.
  const Tensor z = clamp(t.input, -1000, 1000);
  const double least = t.input.dtype() == DType::Float64 ? 0x1p-1022 : 0x1p-126;
  const Tensor miss = clamp(t.target * sigmoid(-z) + negative * sigmoid(z), least, INFINITY);
  Tensor terms = logistic_loss(kOp, t.input, t.target, negative);
  if (options.gamma != 0) terms = terms * pow(miss, options.gamma);
  if (options.alpha >= 0)
    terms = weighted(kOp, t.target * options.alpha + negative * (1 - options.alpha), terms);
  return reduce_loss(terms, options.reduction);
}

Tensor dice_loss(const Tensor& logits, const Tensor& target, const DiceOptions& options) {
  constexpr const char* kOp = "dice_loss";
  expect_floating(kOp, "input", logits);
  expect_tensor(kOp, "the target", target);
  expect(logits.rank() >= 2 && logits.size(1) > 0, kOp,
         "expected logits [N, C, ...] with a class or more, got ", logits.shape());
  expect_at_least(kOp, "smooth", options.smooth, 0);
  const int64_t classes = logits.size(1);
  const int64_t first = options.include_background ? 0 : 1;
  expect(first < classes, kOp, "expected a class beside the background, got logits ", logits.shape());

  Tensor shares, truth;
  if (target.rank() == logits.rank()) {
    const Operands t = wide_operands(kOp, logits, target);
    shares = options.softmax ? softmax(t.input, 1) : sigmoid(t.input);
    truth = t.target;
  } else {
    const Tensor labels = unsqueeze(checked_labels(kOp, logits, target), 1);
    const Tensor counts = ne(labels, options.ignore_index);
    check_indices(kOp, "labels", where(counts, labels, 0), std::max<int64_t>(classes, 2));
    const Tensor ids = along_axis(arange(classes, {DType::Int64, logits.device()}), 1, logits.rank()) +
                       (classes == 1 ? 1 : 0);
    const Tensor z = where(counts, logits.to(wide_type(logits.dtype())), 0);
    shares = where(counts, classes == 1 ? sigmoid(z) : softmax(z, 1), 0);
    truth = (eq(labels, ids) & counts).to(shares.options());
  }

  std::vector<int> axes = axes_from(2, logits);
  if (options.batch) axes.push_back(0);
  const Tensor common = 2 * sum(shares * truth, axes) + options.smooth;
  const Tensor total = sum(shares + truth, axes) + options.smooth;
  const Tensor terms = (total - common) / where(eq(total, 0), 1, total);
  return reduce_loss(first == 0 ? terms : slice(terms, -1, first, classes), options.reduction);
}

Tensor angular_margin_loss(const Tensor& cosines, const Tensor& labels, const AngularMarginOptions& options) {
  constexpr const char* kOp = "angular_margin_loss";
  const Tensor targets = checked_labels(kOp, cosines, labels);
  const double m = options.margin;
  expect(cosines.rank() == 2, kOp, "expected cosines [N, C], got ", cosines.shape());
  expect(m >= 0 && m <= std::numbers::pi / 2, kOp, "expected a margin in [0, pi / 2], got ", m);
  expect_at_least(kOp, "scale", options.scale, 0);
  const Tensor cosine = cosines.to(wide_type(cosines.dtype()));
  // The sine's slope is infinite at 0, so it is held just above. Past an angle of pi the cosine would rise
  // again, so there the margin is a constant instead.
  const Tensor sine = sqrt(clamp(1 - cosine * cosine, 1e-6, 1));
  const Tensor widened =
      where(cosine > -std::cos(m), cosine * std::cos(m) - sine * std::sin(m), cosine - m * std::sin(m));
  return cross_entropy(options.scale * where(one_hot(targets, cosine.size(1)), widened, cosine), targets,
                       options.loss);
}

}  // namespace ballast
