#include <ballast/core/detail/check.h>
#include <ballast/layers/detail/fusion.h>
#include <ballast/layers/detail/shape_log.h>
#include <ballast/layers/sequential.h>

namespace ballast {

using namespace detail;

void AnyModule::check() const {
  expect(module_ != nullptr, "AnyModule", "expected a module, got a null pointer");
}

Sequential::Sequential(std::initializer_list<AnyModule> modules) {
  for (const AnyModule& module : modules) add(module);
}

Sequential& Sequential::add(const std::string& name, const AnyModule& module) {
  for (const auto& entry : modules_)
    expect(entry.first != name, "Sequential", "expected a new name, got '", name, "' twice");
  modules_.emplace_back(name, module);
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
