#include <ballast/autograd/arithmetic.h>
#include <ballast/autograd/pool.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/random.h>
#include <ballast/layers/fold.h>
#include <ballast/layers/inplace_abn.h>
#include <ballast/layers/prelu.h>
#include <ballast/layers/resnet.h>

#include <algorithm>
#include <cmath>
#include <list>
#include <optional>

namespace ballast {

using namespace detail;

namespace {

constexpr int64_t kExpansion = 4;  // of a bottleneck

int64_t checked_feature_count(const ResNetOptions& options) {
  const auto& blocks = options.blocks;
  expect(!blocks.empty() && blocks.size() <= 16 && *std::min_element(blocks.begin(), blocks.end()) >= 1,
         "ResNet", "expected 1 to 16 stages of a block or more, got ", Shape({blocks.begin(), blocks.end()}));
  expect(options.width >= 1 && options.width <= 1 << 16, "ResNet", "expected a width of 1 to 65536, got ",
         options.width);
  return (options.width << (blocks.size() - 1)) * (options.bottleneck ? kExpansion : 1);
}

}  // namespace

// A convolution, the BN after it until that is folded, and an activation.
class ResNet::Unit {
 public:
  // Only an inner unit's output is saved by the next layer, which is what makes InPlaceABN pay.
  enum Role { kInner, kLast, kShortcut };

  Unit(int64_t in, int64_t out, int64_t size, int64_t stride, Role role, ResNetLayers layers)
      : conv_(in, out, size, {.stride = stride, .padding = size / 2, .bias = false}),
        activates_(role != kShortcut) {
    if (layers == ResNetLayers::InPlaceABN && role == kInner) {
      in_place_.emplace(out, InPlaceABNOptions{.scale = Scale::Signed});
    } else {
      norm_.emplace(out);
    }
    if (layers == ResNetLayers::PReLU && activates_) prelu_.emplace(out);
  }

  Tensor operator()(const Tensor& x, const Tensor& side = {}) {
    if (in_place_) return (*in_place_)(conv_(x));
    Tensor y = conv_(x);
    if (norm_) y = (*norm_)(y);
    if (side.defined()) y = y + side;
    return prelu_ ? (*prelu_)(y) : activates_ ? relu(y) : y;
  }

  void list(Members& members, const std::string& conv_name, const std::string& norm_name) {
    members.module(conv_name, conv_);
    if (norm_) members.module(norm_name, *norm_);
    if (in_place_) members.module(norm_name, *in_place_);
    if (prelu_) members.module(norm_name + "_prelu", *prelu_);
  }

  void initialize() const {
    normal_(conv_.weight, 0,
            std::sqrt(2.0 / static_cast<double>(conv_.weight.size(0) * conv_.weight.shape().numel(2))));
  }

  // Nothing if it has been folded already.
  std::optional<Conv2d> folded() const {
    expect(!in_place_, "ResNet::fold_batch_norm", "expected SpatialBN, got InPlaceABN");
    return norm_ ? std::optional(ballast::fold_batch_norm(conv_, *norm_)) : std::nullopt;
  }

  void adopt(Conv2d folded) {
    conv_ = std::move(folded);
    norm_.reset();
  }

 private:
  Conv2d conv_;
  bool activates_;
  std::optional<SpatialBN> norm_;
  std::optional<InPlaceABN> in_place_;
  std::optional<PReLU> prelu_;
};

class ResNet::Block : public Module {
 public:
  Block(int64_t in, int64_t width, int64_t stride, const ResNetOptions& options, std::vector<Unit*>& all) {
    const bool bottleneck = options.bottleneck;
    const int64_t out = bottleneck ? kExpansion * width : width;
    if (bottleneck) path_.emplace_back(in, width, 1, 1, Unit::kInner, options.layers);
    path_.emplace_back(bottleneck ? width : in, width, 3, stride, Unit::kInner, options.layers);
    path_.emplace_back(width, out, bottleneck ? 1 : 3, 1, Unit::kLast, options.layers);
    for (Unit& unit : path_) all.push_back(&unit);
    if (in != out || stride != 1)
      all.push_back(&shortcut_.emplace(Unit(in, out, 1, stride, Unit::kShortcut, options.layers)).unit);
  }

  Tensor forward(const Tensor& x) override {
    const Tensor side = shortcut_ ? (*shortcut_)(x) : x;
    Tensor y = x;
    for (Unit& unit : path_) y = unit(y, &unit == &path_.back() ? side : Tensor());
    return y;
  }

 protected:
  void members(Members& list) override {
    int number = 0;
    for (Unit& unit : path_) {
      ++number;
      unit.list(list, text("conv", number), text("bn", number));
    }
    if (shortcut_) list.module("downsample", *shortcut_);
  }

 private:
  struct Shortcut : Module {
    explicit Shortcut(Unit only) : unit(std::move(only)) {}
    Tensor forward(const Tensor& x) override { return unit(x); }
    void members(Members& list) override { unit.list(list, "0", "1"); }

    Unit unit;
  };

  std::list<Unit> path_;
  std::optional<Shortcut> shortcut_;
};

ResNet::ResNet(const ResNetOptions& options)
    : fc(checked_feature_count(options), options.classes),
      small_images_(options.small_images),
      stem_(std::make_shared<Unit>(3, options.width, small_images_ ? 3 : 7, small_images_ ? 1 : 2,
                                   small_images_ ? Unit::kInner : Unit::kLast, options.layers)),
      stages_(options.blocks.size()),
      units_{stem_.get()} {
  int64_t in = options.width;
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    const int64_t width = options.width << stage;
    for (int i = 0; i < options.blocks[stage]; ++i) {
      stages_[stage].add(std::make_shared<Block>(in, width, stage > 0 && i == 0 ? 2 : 1, options, units_));
      in = options.bottleneck ? kExpansion * width : width;
    }
  }
  ResNet::initialize();
}

void ResNet::initialize() {
  for (const Unit* unit : units_) unit->initialize();
}

Tensor ResNet::features(const Tensor& images) {
  Tensor x = (*stem_)(images);
  if (!small_images_) x = max_pool2d(x, 3, {.stride = 2, .padding = 1});
  for (Sequential& stage : stages_) x = stage(x);
  return global_avg_pool(x);
}

void ResNet::fold_batch_norm() {
  std::vector<std::optional<Conv2d>> folded;  // all are made before any takes effect
  folded.reserve(units_.size());
  for (const Unit* unit : units_) folded.push_back(unit->folded());
  for (size_t i = 0; i < units_.size(); ++i) {
    if (folded[i]) units_[i]->adopt(std::move(*folded[i]));
  }
}

void ResNet::members(Members& list) {
  stem_->list(list, "conv1", "bn1");
  for (size_t i = 0; i < stages_.size(); ++i) list.module(text("layer", i + 1), stages_[i]);
  list.module("fc", fc);
}

ResNet resnet18(int64_t classes, ResNetLayers layers) {
  return ResNet({.classes = classes, .layers = layers});
}
ResNet resnet34(int64_t classes, ResNetLayers layers) {
  return ResNet({.blocks = {3, 4, 6, 3}, .classes = classes, .layers = layers});
}
ResNet resnet50(int64_t classes, ResNetLayers layers) {
  return ResNet({.blocks = {3, 4, 6, 3}, .bottleneck = true, .classes = classes, .layers = layers});
}
ResNet resnet20(int64_t classes, ResNetLayers layers) {
  return ResNet(
      {.blocks = {3, 3, 3}, .width = 16, .classes = classes, .small_images = true, .layers = layers});
}

}  // namespace ballast
