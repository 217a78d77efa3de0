#include <ballast/autograd/detail/fusion/rules.h>
#include <ballast/autograd/detail/fusion/source.h>
#include <ballast/autograd/detail/tape_state.h>

#include <algorithm>

// The rules that join a convolution to the norms on either side of it.
namespace ballast::detail {

// Making it again costs two passes, which is worth it for the tensors that decide whether a batch fits.
// Beside a convolution that widens, those passes are short.
Tensor input_to_save(const Tensor& x, bool widens) {
  const int64_t least_bytes = (widens ? 16 : 256) << 20;
  const auto chain = any_chain_without_sum(x);
  return chain && chain->saves_x && x.nbytes() >= least_bytes ? defer_chain(chain->for_later(), x) : x;
}

// The joined route has more arithmetic, which grows with the narrow width, and a dozen more small launches.
// In float64, which is for checking, it is taken at any size that has enough pixels for a Gram matrix.
bool suits_joining(const Tensor& x, const Tensor& w, const Shape& y) {
  constexpr int64_t kWidest = 256;
  constexpr int64_t kLeastBytes = 32 << 20;
  const int64_t k = x.size(1);
  const int64_t pixels = y.numel() / std::max<int64_t>(y[1], 1);
  const bool pays = k % 8 == 0 && y[1] % 8 == 0 && y.numel() * 2 >= kLeastBytes;
  return w.shape().numel(2) == 1 && x.layout() == Layout::ChannelsLast && k >= 1 && k <= kWidest &&
         y[1] >= 2 * k && y[1] <= 1 << 16 && pixels >= std::max<int64_t>(4 * k, 32) &&
         x.numel() / k <= 1 << 30 && std::max(x.numel(), y.numel()) <= int64_t{1} << 34 &&
         (pays || x.dtype() == DType::Float64) && backend<RowProductBackend>(x.device()).serves(x.dtype()) &&
         may_defer({x, w});
}

std::optional<Widening> take_widening(const Tensor& z) {
  const auto bias = recipe_of<Chain>(z);
  if (bias && (std::string_view(bias->source) != "bias" || bias->adds() || bias->activates())) return {};
  const Tensor& product = bias ? bias->step.x : z;
  const auto pending = recipe_of<Widening>(product);
  if (!pending) return {};
  Shape shape = pending->rows.shape();
  shape[1] = pending->known.w.size(0);
  if (z.shape() != shape || product.shape() != shape || z.layout() != Layout::ChannelsLast) return {};
  Widening widening = *pending.recipe;
  if (bias) widening.known.offset = bias->step.function.bias;
  waive(product);
  waive(z);
  return widening;
}

std::optional<Tensors> fuse_convolution_backward(const Backward& context, int64_t serial) {
  const auto gradient = recipe_of<WidenedGradient>(context.grad());
  if (!gradient || gradient->widening.serial != serial) return {};
  Tensors gradients{{}, gradient->dw};
  if (!context.needs(0)) return gradients;
  const TraceScope scope("conv2d + batch_norm");
  const PixelRows& rows = gradient->widening.rows;
  const Tensor& partial = TapeState::partial_gradient(context, 0);
  const bool adds = partial.defined() && starts_a_pack(partial);
  if (adds) settle(partial);
  if (!adds) gradients[0] = rows.stride == Size2(1) ? empty_like(rows.x) : zeros_like(rows.x);
  gradient->give_input_gradient(adds ? partial : gradients[0], adds);
  return gradients;
}

}  // namespace ballast::detail
