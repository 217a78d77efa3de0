#include <ballast/autograd/detail/bias.h>
#include <ballast/core/detail/check.h>
#include <ballast/layers/activations.h>
#include <ballast/layers/conv2d.h>
#include <ballast/layers/detail/shape_log.h>
#include <ballast/layers/prelu.h>
#include <ballast/layers/sequential.h>
#include <ballast/layers/spatial_bn.h>

#include <typeinfo>

namespace ballast {

using namespace detail;

namespace {

// Not a subclass, whose forward() may do something else.
template <class M>
M* exactly(Module& module) {
  return typeid(module) == typeid(M) ? static_cast<M*>(&module) : nullptr;
}

std::optional<Fusion> as_fusion(Module& module, int64_t channels) {
  if (exactly<ReLU>(module) != nullptr) return Fusion{Activation::ReLU};
  if (exactly<SiLU>(module) != nullptr) return Fusion{Activation::SiLU};
  if (const auto* leaky = exactly<LeakyReLU>(module))
    return Fusion{Activation::LeakyReLU, {}, leaky->slope, {}, leaky->at_zero};
  if (const auto* elu = exactly<ELU>(module))
    return Fusion{Activation::ELU, {}, elu->alpha, {}, elu->at_zero};
  const auto* prelu = exactly<PReLU>(module);
  if (prelu != nullptr && prelu->weight.shape() == Shape{channels})
    return Fusion{Activation::LeakyReLU, {}, {}, prelu->weight, prelu->at_zero};
  return std::nullopt;
}

// Runs two modules as one op, or returns an undefined tensor.
Tensor run_fused(Module& first, Module& second, const Tensor& x) {
  if (auto* norm = exactly<SpatialBN>(first)) {
    const auto fusion = as_fusion(second, norm->channels());
    return fusion ? norm->forward(x, *fusion) : Tensor();
  }
  const auto* conv = exactly<Conv2d>(first);
  const bool rectifies = exactly<ReLU>(second) != nullptr;
  if (conv == nullptr || (!rectifies && exactly<GELU>(second) == nullptr)) return {};
  return ShapeLog::note(first, conv2d_activated(x, conv->weight, conv->bias, conv->options(),
                                                rectifies ? AfterBias::Relu : AfterBias::Gelu));
}

}  // namespace

void AnyModule::check() const {
  expect(module_ != nullptr, "AnyModule", "expected a module, got a null pointer");
}

Sequential::Sequential(std::initializer_list<AnyModule> modules) {
  for (const AnyModule& module : modules) add(module);
}

Sequential& Sequential::add(const std::string& name, AnyModule module) {
  for (const auto& entry : modules_)
    expect(entry.first != name, "Sequential", "expected a new name, got '", name, "' twice");
  modules_.emplace_back(name, std::move(module));
  return *this;
}

Module& Sequential::operator[](size_t index) const {
  expect(index < size(), "Sequential", "expected an index below ", size(), ", got ", index);
  return *modules_[index].second;
}

Tensor Sequential::forward(const Tensor& x) {
  Tensor y = x;
  for (size_t i = 0; i < size(); ++i) {
    const Tensor fused = i + 1 < size() ? run_fused((*this)[i], (*this)[i + 1], y) : Tensor();
    y = fused.defined() ? ShapeLog::note((*this)[++i], fused) : (*this)[i](y);
  }
  return y;
}

void Sequential::members(Members& list) {
  for (const auto& [name, module] : modules_) list.module(name, *module);
}

}  // namespace ballast
