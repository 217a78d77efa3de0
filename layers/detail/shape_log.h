#pragma once

#include <ballast/layers/module.h>

#include <map>

namespace ballast::detail {

// While it lives, it collects the output shape of each module that this thread runs.
struct ShapeLog {
  ShapeLog() { current = this; }
  ShapeLog(const ShapeLog&) = delete;
  ~ShapeLog() { current = outer; }

  static Tensor note(const Module& module, Tensor output) {
    if (current != nullptr && output.defined()) current->shapes[&module] = output.shape();
    return output;
  }

  static inline thread_local ShapeLog* current = nullptr;
  ShapeLog* outer = current;
  std::map<const Module*, Shape> shapes;
};

}  // namespace ballast::detail
