#pragma once

#include <ballast/layers/module.h>

#include <concepts>
#include <memory>

namespace ballast {

/// A module to be owned by another: one that is moved in, or a shared pointer to one.
class AnyModule {
 public:
  template <std::derived_from<Module> M>
  AnyModule(M module) : module_(std::make_shared<M>(std::move(module))) {}
  template <std::derived_from<Module> M>
  AnyModule(std::shared_ptr<M> module) : module_(std::move(module)) {
    check();
  }

  /// A move copies, so that there is always a module.
  AnyModule(const AnyModule&) = default;
  AnyModule& operator=(const AnyModule&) = default;

  /// The module itself.
  Module& operator*() const { return *module_; }
  Module* operator->() const { return module_.get(); }

 private:
  void check() const;

  std::shared_ptr<Module> module_;
};

/// Runs modules one after another. A SpatialBN and the activation after it run as one fused op, and so do a
/// Conv2d and a ReLU or GELU.
class Sequential : public Module {
 public:
  Sequential() = default;
  /// The modules are named by their positions: "0", "1" and so on.
  Sequential(std::initializer_list<AnyModule> modules);

  /// Appends a module, named by its position.
  Sequential& add(const AnyModule& module) { return add(std::to_string(size()), module); }
  /// Appends a module under a new name, which becomes the prefix of its keys.
  Sequential& add(const std::string& name, const AnyModule& module);

  /// The number of modules.
  size_t size() const { return modules_.size(); }
  /// The module at `index`, which is checked.
  Module& operator[](size_t index) const;
  /// The module at `index`, which must be an M.
  template <class M>
  M& at(size_t index) const {
    auto* module = dynamic_cast<M*>(&(*this)[index]);
    if (module == nullptr)
      throw Error("Sequential::at: module " + std::to_string(index) + " has another type");
    return *module;
  }

  Tensor forward(const Tensor& x) override;

 protected:
  void members(Members& list) override;

 private:
  std::vector<std::pair<std::string, AnyModule>> modules_;
};

}  // namespace ballast
