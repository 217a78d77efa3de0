#include "op_cases.h"

Shape Draw::shape(int rank, int64_t side) {
  Shape result{size() + 2, size()};
  while (result.rank() < rank) result.push_back(std::max(side, large_ && rank < 5 ? size() : between(1, 3)));
  return result;
}

namespace {

using In = const Tensors&;

Tensor normal(const Shape& shape) { return randn(shape, {DType::Float64}); }
Tensor positive(const Shape& shape) { return rand(shape, {DType::Float64}) + 0.5; }

Tensors one(Draw& d) { return {normal(d.any_shape())}; }
Tensors one_positive(Draw& d) { return {positive(d.any_shape())}; }
Tensors images(Draw& d) { return {normal(d.shape(4, 4))}; }
Tensors large_maps(Draw& d) { return {normal({1, d.size(), 17, 18})}; }

Tensors pair(Draw& d) {
  const Shape shape = d.any_shape();
  return {normal(shape), positive(shape)};
}

Tensors broadcasting(Draw& d) {
  Shape left = d.any_shape();
  Shape right = left;
  for (int axis = 0; axis < left.rank(); ++axis) {
    if (d.between(0, 1) == 0) (d.between(0, 2) == 0 ? left : right)[axis] = 1;
  }
  right.erase(right.begin(), right.begin() + d.between(0, 1));
  return {normal(left), positive(right)};
}

std::function<Tensors(Draw&)> convolution(Size2 kernel, int64_t groups = 1) {
  return [=](Draw& d) {
    Shape shape = d.shape(4, 5);
    const Shape filters{groups * d.size(), shape[1], kernel.height, kernel.width};
    shape[1] *= groups;
    return Tensors{normal(shape), normal(filters).to(DType::BFloat16).to(DType::Float64) / 4,
                   normal({filters[0]})};
  };
}

std::function<Tensors(Draw&)> matrices(MatmulOptions options, bool batch_a, bool batch_b) {
  return [=](Draw& d) {
    const int64_t batch = d.between(2, 3);
    const int64_t inner = d.size();
    const auto operand = [&](bool inner_first, bool batched) {
      Shape shape = inner_first ? Shape{inner, d.size()} : Shape{d.size(), inner};
      if (batched) shape.insert(shape.begin(), batch);
      return normal(shape);
    };
    return Tensors{operand(options.transpose_a, batch_a), operand(!options.transpose_b, batch_b)};
  };
}

Tensors classified(Draw& d) {
  const Shape shape = d.between(0, 1) == 0 ? Shape{d.size(), d.size() * d.size()} : d.shape(4);
  Shape samples = shape;
  samples.erase(samples.begin() + 1);
  return {normal(shape), randint(0, shape[1], samples)};
}

Tensors sloped(Draw& d, int mode) {
  const Shape shape = d.any_shape();
  const std::array<Shape, 4> slopes{Shape{1}, Shape{shape[1]}, Shape({shape.begin() + 1, shape.end()}),
                                    shape};
  return {normal(shape), normal(slopes.at(mode))};
}

// x, side, weight, bias and slopes. Weights have both signs, but are not so small that inversion would lose
// much.
Tensors bn_inputs(Draw& d) {
  const Shape shape = d.any_shape();
  const Tensor signs = randint(0, 2, {shape[1]}, {DType::Float64}) * 2 - 1;
  return {normal(shape) * 2 + 1, normal(shape), positive({shape[1]}) * signs, normal({shape[1]}) / 2,
          normal({shape[1]})};
}

BatchNormTensors bn_tensors(In t) {
  return {t[2], t[3], full(t[2].shape(), 0.75, t[2].options()), full(t[2].shape(), 3, t[2].options())};
}

OpCase bn(const std::string& name, bool training, Activation activation, bool side = false,
          bool slopes = false) {
  return {"batch_norm " + name + (training ? "" : ", frozen"), bn_inputs,
          [=](In t) {
            return batch_norm(t[0], bn_tensors(t), training, {},
                              {activation, side ? t[1] : Tensor(), {}, slopes ? t[4] : Tensor()});
          },
          2};
}

OpCase abn(const std::string& name, bool training, const InPlaceABNOptions& options) {
  return {"inplace_abn " + name + (training ? "" : ", frozen"), bn_inputs,
          [=](In t) {
            BatchNormTensors tensors = bn_tensors(t);
            if (options.activation == Activation::ELU)
              tensors.weight = tensors.weight / 3;  // far from saturation
            return inplace_abn(t[0], tensors, training, options, options.learn_slope ? t[4] : Tensor());
          },
          2};
}

OpCase normalized(const std::string& name, const NormalizeOptions& options) {
  return {"normalize " + name,
          [](Draw& d) { return Tensors{normal(d.shape(static_cast<int>(d.between(2, 5)), 2))}; },
          [=](In t) { return normalize(t[0], options); }};
}

std::vector<OpCase> make_cases() {
  std::vector<OpCase> cases{
      {"reshape", one,
       [](In t) {
         return t[0].reshape({t[0].size(1), -1});
       }},
      {"rows", one, [](In t) { return t[0].rows(1, 2); }},
      {"clone", one, [](In t) { return t[0].clone(); }},
      {"to layout", one, [](In t) { return t[0].to(Layout::ChannelsLast).to(Layout::ChannelsFirst); }},
      {"to device", one, [](In t) { return t[0].to(Device::CPU).to(t[0].device()); }},
      {"add", pair, [](In t) { return t[0] + t[1]; }, 2},
      {"add, broadcast", broadcasting, [](In t) { return t[0] + t[1]; }, 2},
      {"subtract", broadcasting, [](In t) { return t[0] - t[1]; }, 2},
      {"multiply", broadcasting, [](In t) { return t[0] * t[1]; }, 2},
      {"divide", broadcasting, [](In t) { return t[0] / t[1]; }, 2},
      {"a tensor used twice", one, [](In t) { return t[0] * t[0] + t[0]; }},
      {"numbers", one_positive, [](In t) { return 9 - (2 / t[0] + 1) * 0.5 / 4; }},
      {"exp", one, [](In t) { return exp(t[0]); }},
      {"log", one_positive, [](In t) { return log(t[0]); }},
      {"sqrt", one_positive, [](In t) { return sqrt(t[0]); }},
      {"abs", one, [](In t) { return abs(t[0]); }},
      {"clamp", one, [](In t) { return clamp(t[0], -0.5, 1); }},
      {"tanh", one, [](In t) { return tanh(t[0]); }},
      {"sigmoid", one, [](In t) { return sigmoid(t[0]); }},
      {"relu", one, [](In t) { return relu(t[0]); }},
      {"relu_", one, [](In t) { return relu_(t[0]); }},
      {"leaky_relu", one, [](In t) { return leaky_relu(t[0], -0.3); }},
      {"elu", one, [](In t) { return elu(t[0], 1.5); }},
      {"silu", one, [](In t) { return silu(t[0]); }},
      {"gelu", one, [](In t) { return gelu(t[0]); }},
      {"sum", one, [](In t) { return sum(t[0]); }},
      {"sum over channels", one, [](In t) { return sum(t[0], {1}); }},
      {"sum over scattered axes", images,
       [](In t) {
         return sum(t[0], {0, 2}, true);
       }},
      {"mean", one, [](In t) { return mean(t[0]); }},
      {"mean per channel", images,
       [](In t) {
         return mean(t[0], {0, 2, -1});
       }},
      {"linear",
       [](Draw& d) {
         const Shape shape = d.shape(3);
         const int64_t out = d.size();
         return Tensors{normal(shape), normal({out, shape[2]}), normal({out})};
       },
       [](In t) { return linear(t[0], t[1], t[2]); }},
      {"conv2d", convolution(3), [](In t) { return conv2d(t[0], t[1], t[2], {.padding = 1}); }},
      {"conv2d 1x1", convolution(1), [](In t) { return conv2d(t[0], t[1], {}, {.stride = 2}); }},
      {"conv2d, strided", convolution({2, 3}),
       [](In t) {
         return conv2d(t[0], t[1], t[2], {{2, 3}, {0, 2}});
       }},
      {"conv2d, dilated", convolution(3),
       [](In t) {
         return conv2d(t[0], t[1], t[2], {1, 1, {2, 1}});
       }},
      {"conv2d, grouped", convolution(2, 3), [](In t) { return conv2d(t[0], t[1], t[2], {.groups = 3}); }},
      {"max_pool2d", images, [](In t) { return max_pool2d(t[0], 2); }},
      {"max_pool2d, overlapping", images,
       [](In t) {
         return max_pool2d(t[0], 3, {{2, 1}, 1});
       }},
      {"avg_pool2d", images,
       [](In t) {
         return avg_pool2d(t[0], {3, 2}, {{2, 3}, 1});
       }},
      {"global_max_pool", large_maps, [](In t) { return global_max_pool(t[0]); }},
      {"global_avg_pool", images, [](In t) { return global_avg_pool(t[0]); }},
      {"cross_entropy", classified, [](In t) { return cross_entropy(t[0], t[1]); }},
      {"cross_entropy, smoothed sum", classified,
       [](In t) {
         return cross_entropy(t[0], t[1], {Reduction::Sum, 0.1});
       }},
      {"cross_entropy, weighted", classified,
       [](In t) {
         Values weights(t[0].size(1), 1);
         weights[1] = 2.5;
         const Tensor weight = Maker{t[0].device(), t[0].dtype()}.state(weights);
         return cross_entropy(t[0], t[1], {Reduction::Mean, 0.2, weight, 0}) +
                cross_entropy(t[0], t[1], {Reduction::None, 0, weight});
       }},
      {"pow", one_positive, [](In t) { return pow(t[0], 2.5); }},
      {"where", broadcasting, [](In t) { return where(t[0] > 0.25, t[0], t[1]); }, 2},
      {"where, with a number", pair, [](In t) { return where(t[0] <= t[1], 3, t[0]); }, 2},
      {"max", images,
       [](In t) {
         return max(t[0], {1, -1});
       }},
      {"min", one, [](In t) { return min(t[0]); }},
      {"transpose", one, [](In t) { return transpose(t[0], 0, -1); }},
      {"permute", images,
       [](In t) {
         return permute(t[0], {2, 0, 3, 1});
       }},
      {"slice", images, [](In t) { return slice(t[0], 2, 1, -1, 2); }},
      {"concat", pair,
       [](In t) {
         return concat({t[0], slice(t[1], 1, 0, 1), t[1]}, 1);
       },
       2},
      {"gather",
       [](Draw& d) {
         const Shape shape = d.any_shape();
         Shape picks = shape;
         picks[0] -= 1;
         picks[1] = d.size();
         return Tensors{normal(shape), randint(0, shape[1], picks)};
       },
       [](In t) { return gather(t[0], 1, t[1]); }},
      {"softmax", one, [](In t) { return softmax(t[0], 1); }},
      {"log_softmax", one, [](In t) { return log_softmax(t[0], 0); }},
      {"dropout", one, [](In t) { return dropout(t[0], 0.3); }},
      {"interpolate", images,
       [](In t) {
         return interpolate(t[0], {3, 11});
       }},
      {"interpolate, aligned", images,
       [](In t) {
         return interpolate(t[0], {9, 1}, {true});
       }},
      {"mse_loss", pair, [](In t) { return mse_loss(t[0], t[1]); }, 2},
      {"angular_margin_loss",
       [](Draw& d) {
         const Shape shape{d.size(), d.size()};
         return Tensors{rand(shape, {DType::Float64}) * 1.9 - 0.95, randint(0, shape[1], {shape[0]})};
       },
       [](In t) { return angular_margin_loss(t[0], t[1], {.scale = 4, .margin = 0.9}); }},
      {"recompute", one,
       [](In t) { return recompute([](const Tensor& x) { return dropout(exp(x)); }, t[0]); }},
      {"batch_norm without tensors", one, [](In t) { return batch_norm(t[0], {}, true); }},
      {"batch_norm in parts", bn_inputs,
       [](In t) {
         const Tensors y = batch_norm({t[0].rows(0, 1), t[0].rows(1, 0), t[0].rows(1, 3)}, bn_tensors(t),
                                      true, {}, {Activation::SiLU});
         return y[0] + y[2];
       },
       2},
      normalized("L2", {}),
      normalized("L2 over channels", {.axis = 1}),
      normalized("L2 over the batch, add guard", {.axis = 0, .eps = 0.5, .guard = Guard::Add}),
      normalized("L2 under the clamp", {.axis = 1, .eps = 100}),
      normalized("L1", {.p = 1}),
      normalized("L1 over channels", {.p = 1, .axis = 1}),
  };
  for (const int mode : {0, 1, 2, 3}) {
    cases.push_back({"prelu, mode " + std::to_string(mode), [=](Draw& d) { return sloped(d, mode); },
                     [](In t) { return prelu(t[0], t[1]); }});
  }
  for (const int form : {0, 1, 2, 3}) {
    const MatmulOptions options{form % 2 == 1, form >= 2};
    cases.push_back({"matmul, form " + std::to_string(form), matrices(options, form > 0, form == 2),
                     [=](In t) { return matmul(t[0], t[1], options); }, 2});
  }
  cases.push_back(
      {"matmul, one left matrix", matrices({}, false, true), [](In t) { return matmul(t[0], t[1]); }, 2});
  for (const bool training : {true, false}) {
    cases.insert(
        cases.end(),
        {
            bn("plain", training, Activation::Identity),
            bn("with ReLU", training, Activation::ReLU),
            bn("with leaky ReLU", training, Activation::LeakyReLU),
            bn("with learned slopes", training, Activation::LeakyReLU, false, true),
            bn("with ELU", training, Activation::ELU),
            bn("with SiLU", training, Activation::SiLU),
            bn("with a side", training, Activation::Identity, true),
            bn("with a side and ReLU", training, Activation::ReLU, true),
            bn("with a side and SiLU", training, Activation::SiLU, true),
            abn("leaky", training, {}),
            abn("signed identity", training, {.activation = Activation::Identity, .scale = Scale::Signed}),
            abn("ELU", training, {.activation = Activation::ELU}),
            abn("learned slopes", training, {.learn_slope = true, .scale = Scale::Signed}),
            abn("keeping its input", training, {.activation = Activation::ELU, .keep_input = true}),
        });
  }
  cases.push_back(
      {"global_max_pool of a volume", large_maps, [](In t) {
         return global_max_pool(t[0].reshape({t[0].size(0), t[0].size(1), 1, t[0].size(2), t[0].size(3)}));
       }});
  return cases;
}

}  // namespace

const std::vector<OpCase>& op_cases() {
  static const std::vector<OpCase> cases = make_cases();
  return cases;
}
