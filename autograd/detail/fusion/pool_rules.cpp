#include <ballast/autograd/detail/fusion/gradients.h>
#include <ballast/autograd/detail/fusion/rules.h>
#include <ballast/autograd/detail/fusion/source.h>
#include <ballast/core/ops/norm_pool.h>

#include <algorithm>

// The rules that join a max pool to the norm or the convolution before it.
namespace ballast::detail {
namespace {

bool suits_pool_kernel(const Chain& chain, const PoolWindow& window) {
  const Tensor& x = chain.step.x;
  const auto [kind, slope, unused] = chain.step.function.activation;
  const bool never_falls =
      kind <= ActivationKind::Clamp ||
      (kind == ActivationKind::LeakyRelu && slope >= 0 && !chain.step.function.slopes.defined());
  const auto is_small = [](int64_t size) { return size == 2 || size == 3; };
  return x.device() == Device::CUDA && x.dtype() != DType::Float64 && x.layout() == Layout::ChannelsLast &&
         x.size(1) * size_of(x.dtype()) % 16 == 0 && starts_a_pack(x) && never_falls &&
         window.stride == Size2(2) && is_small(window.size.height) && is_small(window.size.width);
}

// As many as a cache holds. On a GPU each group of images must start at a whole pack.
int64_t images_per_turn(const Tensor& x) {
  const int64_t image = x.nbytes() / x.size(0);
  if (x.device() == Device::CPU) return std::max<int64_t>((1 << 20) / image, 1);
  return std::max<int64_t>((16 << 20) / image / 16, 1) * 16;
}

// Only a few images at a time are unpooled.
void pool_in_turns(const Source& source, const Tensor& y, const Tensor& positions, const PoolWindow& window) {
  const int64_t images = y.size(0);
  const int64_t turn = images_per_turn(source.x);
  const Tensor scratch = empty_like(source.x.rows(0, turn));
  for (int64_t first = 0; first < images; first += turn) {
    const int64_t count = std::min(turn, images - first);
    launch(y.device(), BnApply{source.function, scratch.rows(0, count), source.x.rows(first, count)});
    launch(y.device(),
           MaxPool{y.rows(first, count), positions.defined() ? positions.rows(first, count) : Tensor(),
                   scratch.rows(0, count), window});
  }
}

// A convolution that a max pool may join.
struct Unpooling final : Recipe {
  void make(const Tensors& results) override {
    Convolution whole = problem;
    whole.y = results[0];
    backend<ConvolutionBackend>(whole.x.device()).convolve(ConvolutionPass::Output, whole);
  }
  std::string name() const override { return "conv2d"; }

  Convolution problem;  // without y
  Shape shape;
};

bool halves(const PoolWindow& window) {
  return window.size == Size2(2) && window.stride == Size2(2) && window.padding == Size2();
}

// Its gradient waits for the op before it. That may be the norm with this serial, if the node saved winners.
BackwardFunction pool_node(const PoolWindow& window, const Shape& shape, int64_t serial) {
  return [=](const Backward& context) {
    const auto recipe = std::make_shared<Unpooled>();
    recipe->serial = serial;
    recipe->window = window;
    const Tensors inputs{sole_owner(context.grad()) ? Tensor() : context.grad()};
    recipe->dy = context.grad();
    recipe->positions = context.saved(0);
    recipe->winners = context.saved(1);
    Tensors dx{unallocated(shape, recipe->dy.options())};
    defer(recipe, dx, inputs);
    return dx;
  };
}

Tensor pool_while_convolving(const char* op, const Tensor& x, const Shape& pooled, const PoolWindow& window) {
  const auto pending = recipe_of<Unpooling>(x);
  if (!pending || x.shape() != pending->shape || x.layout() != Layout::ChannelsLast || !halves(window))
    return {};
  const TraceScope scope([&] { return text("conv2d + ", op); });
  Convolution problem = pending->problem;
  problem.pools = true;
  problem.y = empty(pooled, x.options());
  if (needs_grad(x)) problem.positions = empty(pooled, {window.position_type(), x.device(), x.layout()});
  waive(x);
  backend<ConvolutionBackend>(x.device()).convolve(ConvolutionPass::Output, problem);
  return record(op, {x}, problem.y, {problem.positions, {}}, pool_node(window, x.shape(), -1));
}

}  // namespace

// A small tensor stays in the cache anyway, and is better off with its moments measured in the same pass.
// Where backward would not keep the norm's x anyway, keeping that would save nothing.
Tensor fuse_max_pool(const char* op, const Tensor& x, const Shape& pooled, const PoolWindow& window) {
  constexpr int64_t kLeastBytes = 1 << 20;
  if (Tensor y = pool_while_convolving(op, x, pooled, window); y.defined()) return y;
  const auto chain = chain_without_sum(x);
  if (!chain || x.nbytes() < kLeastBytes || (needs_grad(x) && !chain->saves_x)) return {};
  const bool one_kernel = suits_pool_kernel(*chain.recipe, window);
  if (!one_kernel && images_per_turn(x) >= x.size(0)) return {};
  const Source source(x, op);
  const Tensor y = empty(pooled, x.options());
  const Tensor positions =
      needs_grad(x) ? empty(pooled, {window.position_type(), x.device(), x.layout()}) : Tensor();
  const Tensor winners = one_kernel && positions.defined() ? empty_like(y) : Tensor();
  if (one_kernel) {
    launch(x.device(), NormMaxPool{source.function, y, positions, winners, source.x, window});
  } else {
    pool_in_turns(source, y, positions, window);
  }
  return record(op, {x}, y, {positions, winners},
                pool_node(window, x.shape(), one_kernel ? chain->serial : -1));
}

bool defer_for_pool(const Convolution& problem) {
  const Tensor& y = problem.y;
  const auto recipe = std::make_shared<Unpooling>();
  recipe->shape = y.shape();
  Convolution& pooled = recipe->problem = problem;
  pooled.y = unallocated({y.size(0), y.size(1), y.size(2) / 2, y.size(3) / 2}, y.options());
  pooled.pools = true;
  if (pooled.y.numel() == 0 || !may_defer({problem.x, problem.w}) ||
      !backend<ConvolutionBackend>(y.device()).can_pool(ConvolutionPass::Output, pooled))
    return false;
  pooled.pools = false;
  pooled.x = problem.x.detach();
  defer(recipe, {y}, {problem.x, problem.w});
  owe(y);
  return true;
}

std::optional<Convolution> through_pool(Convolution problem) {
  const auto pool = recipe_of<Unpooled>(problem.y);
  if (!pool || !halves(pool->window) || pool->dy.layout() != problem.y.layout() ||
      pool->dy.shape() !=
          Shape{problem.y.size(0), problem.y.size(1), problem.y.size(2) / 2, problem.y.size(3) / 2})
    return {};
  problem.y = pool->dy;
  problem.positions = pool->positions;
  problem.pools = true;
  if (!backend<ConvolutionBackend>(problem.y.device()).can_pool(ConvolutionPass::WeightGradient, problem))
    return {};
  settle(problem.y);
  return problem;
}

}  // namespace ballast::detail
