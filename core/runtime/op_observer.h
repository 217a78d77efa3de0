#pragma once

#include <ballast/core/tensor.h>

#include <functional>
#include <span>
#include <string_view>
#include <type_traits>

// Shows an exporter the ops of a forward pass. Each op with a kernel or a view of its own starts with a line
// that describes the call, and makes it again:
//
//   if (observed()) return observe("slice", {x}, {{"axis", axis}, ...}, [&] { return slice(x, axis, ...); });
//
// observed() is false during that second call, so only the outermost op counts. An op that is made of other
// ops needs no line. While nothing is exported, the line costs one load and one branch.
namespace ballast::detail {

// An argument that is no tensor: whole numbers, which include flags and enums, or real numbers.
struct OpAttribute {
  template <class T>
  OpAttribute(const char* its_name, const T& value) : name(its_name) {
    add(value);
  }
  bool operator==(const OpAttribute&) const = default;

  std::string_view name;
  std::vector<int64_t> integers;
  std::vector<double> reals;

 private:
  template <class T>
  void add(const T& value) {
    if constexpr (std::is_floating_point_v<T>) {
      reals.push_back(value);
    } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      integers.push_back(static_cast<int64_t>(value));
    } else if constexpr (std::is_same_v<T, Size2>) {
      integers.insert(integers.end(), {value.height, value.width});
    } else if constexpr (requires { value.has_value(); }) {
      if (value.has_value()) add(*value);
    } else {
      for (const auto& element : value) add(element);
    }
  }
};

using OpAttributes = std::vector<OpAttribute>;

// While it lives, it is told what this thread does with tensors, and nothing is fused.
class OpObserver {
 public:
  OpObserver() { current = this; }
  OpObserver(const OpObserver&) = delete;
  virtual ~OpObserver() { current = outer_; }

  // Calls `run` with `inside` set, and returns its results. Some inputs may be undefined. An op that is
  // `in_place` writes to its first input, and has no results.
  virtual Tensors call(const char* op, const Tensors& inputs, const OpAttributes& attributes, bool in_place,
                       const std::function<Tensors()>& run) = 0;

  // What happens outside every observed op. It gives away the work that an exporter would miss.
  virtual void checked(std::string_view op) = 0;
  virtual void accessed(const Tensor& x, bool writing) = 0;
  virtual void recorded(std::string_view op, std::span<const Tensor> outputs) = 0;

  static inline thread_local OpObserver* current = nullptr;
  bool inside = false;

 private:
  OpObserver* outer_ = current;
};

inline bool observed() { return OpObserver::current != nullptr && !OpObserver::current->inside; }

// `run` returns a Tensor or Tensors.
template <class Run>
auto observe(const char* op, const Tensors& inputs, const OpAttributes& attributes, const Run& run) {
  if constexpr (std::is_same_v<decltype(run()), Tensors>) {
    return OpObserver::current->call(op, inputs, attributes, false, run);
  } else {
    return Tensor(
        OpObserver::current->call(op, inputs, attributes, false, [&] { return Tensors{run()}; })[0]);
  }
}

// For an op that changes `target`, which it returns.
template <class Run>
const Tensor& observe_write(const char* op, const Tensor& target, Tensors sources,
                            const OpAttributes& attributes, const Run& run) {
  sources.insert(sources.begin(), target);
  OpObserver::current->call(op, sources, attributes, true, [&] {
    run();
    return Tensors();
  });
  return target;
}

}  // namespace ballast::detail
