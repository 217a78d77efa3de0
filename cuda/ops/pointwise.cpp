#include <ballast/core/backend/matmul.h>
#include <ballast/core/math_options.h>
#include <ballast/core/runtime/launch_count.h>
#include <ballast/cuda/ops/parts.h>
#include <ballast/cuda/ops/pointwise.h>

#include <algorithm>

namespace ballast::detail {
namespace {

bool pixels_are_rows(const Convolution& p) {
  return p.x.layout() == Layout::ChannelsLast || p.x.shape().numel(2) == 1;
}

// Channels-first, the weight's gradient is a product for each image, and then their sum.
void sum_over_images(const Convolution& p) {
  constexpr int64_t kMostValues = 16 << 20;
  const int64_t images = p.x.size(0);
  const int64_t channels = p.x.size(1);
  const int64_t filters = p.y.size(1);
  const int64_t pixels = p.x.shape().numel(2);
  const int64_t chunk = std::clamp<int64_t>(kMostValues / p.w.numel(), 1, images);
  const Tensor sums = empty({chunk, 1, p.w.numel()}, {DType::Float32, Device::CUDA});
  for (int64_t first = 0; first < images; first += chunk) {
    MatmulBackend::cuda().multiply({filters,
                                    channels,
                                    pixels,
                                    {p.y, pixels, false, filters * pixels, first * filters * pixels},
                                    {p.x, pixels, true, channels * pixels, first * channels * pixels},
                                    {sums, channels, false, p.w.numel()},
                                    std::min(chunk, images - first),
                                    1,
                                    first == 0 ? 0.0 : 1.0});
  }
  add_filter_sums(p.w, sums, p.adds);
}

}  // namespace

bool is_pointwise(const Convolution& p) {
  return p.w.shape().numel(2) == 1 && p.groups == 1 && p.stride.height == 1 && p.stride.width == 1 &&
         p.padding.height == 0 && p.padding.width == 0;
}

// On an H100 the two are level on tensor cores. Without them cuBLAS is 1.2 to 3 times as fast.
bool suits_cublas(const Convolution& p) {
  constexpr int64_t kFewestPixels = 128;  // of an image that is a product by itself, to fill cuBLAS's tiles
  return is_pointwise(p) && p.x.dtype() == DType::Float32 && !math_options().tf32 &&
         (pixels_are_rows(p) || p.x.shape().numel(2) >= kFewestPixels) &&
         std::max({p.x.numel(), p.w.numel(), p.y.numel()}) <= INT32_MAX;
}

void convolve_pointwise(ConvolutionPass pass, const Convolution& p) {
  static LaunchCounter launches("cuBLAS convolution");
  launches.add();
  const bool forward = pass == ConvolutionPass::Output;
  const Tensor& in = forward ? p.x : p.y;
  const Tensor& out = forward ? p.y : p.x;
  const int64_t images = p.x.size(0);
  const int64_t pixels = p.x.shape().numel(2);
  const int64_t channels = p.x.size(1);
  const int64_t from = in.size(1);
  const int64_t to = out.size(1);
  Product product;
  if (pass == ConvolutionPass::WeightGradient) {
    if (!pixels_are_rows(p)) return sum_over_images(p);
    product = {from, channels, images * pixels, {p.y, from, true}, {p.x, channels}, {p.w, channels}};
  } else if (pixels_are_rows(p)) {
    product = {images * pixels, to, from, {in, from}, {p.w, channels, forward}, {out, to}};
  } else {
    product = {to,
               pixels,
               from,
               {p.w, channels, !forward},
               {in, pixels, false, from * pixels},
               {out, pixels, false, to * pixels},
               images};
  }
  product.beta = p.adds ? 1 : 0;
  MatmulBackend::cuda().multiply(product);
}

}  // namespace ballast::detail
