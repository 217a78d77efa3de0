#pragma once

#include <ballast/layers/sequential.h>

namespace ballast {

/// recompute() of a module, which must outlive the tape. Backward uses the modes that forward ran in.
Tensor recompute(Module& module, const Tensor& x);

/// Runs a module under recompute(). Its state keeps its keys.
class Recompute : public Module {
 public:
  /// Takes a module that is moved in, or a shared pointer to one.
  explicit Recompute(const AnyModule& module) : module_(module) {}
  Tensor forward(const Tensor& x) override { return recompute(*module_, x); }

 protected:
  void members(Members& list) override { list.module("", *module_); }

 private:
  AnyModule module_;
};

}  // namespace ballast
