#pragma once

#include <ballast/core/tensor.h>

#include <ostream>
#include <string>
#include <string_view>

// Validation for ops. Every message starts with the op's name.
namespace ballast::detail {

// One printable part of a message. It is formatted only if the message is needed.
class Piece {
 public:
  Piece(const char* text)
      : value_(text),
        print_([](std::ostream& out, const void* value) { out << static_cast<const char*>(value); }) {}
  template <class T>
  requires(!std::is_array_v<T>) Piece(const T& part)
      : value_(&part),
        print_([](std::ostream& out, const void* value) { out << *static_cast<const T*>(value); }) {}

  void print(std::ostream& out) const { print_(out, value_); }

 private:
  const void* value_;
  void (*print_)(std::ostream&, const void*);
};

std::string join(std::initializer_list<Piece> pieces);

template <class... Parts>
std::string text(const Parts&... parts) {
  return join({Piece(parts)...});
}

template <class... Parts>
[[noreturn]] void fail(std::string_view op, const Parts&... parts) {
  throw Error(text(op, ": ", parts...));
}

template <class... Parts>
void expect(bool holds, std::string_view op, const Parts&... parts) {
  if (!holds) fail(op, parts...);
}

// "float32 [2, 3] on cpu"
std::string describe(const Tensor& x);

// `x` exists and no in-place op has overwritten it.
void expect_tensor(std::string_view op, std::string_view role, const Tensor& x);
// The same, and it has a floating-point type.
void expect_floating(std::string_view op, std::string_view role, const Tensor& x);
// The same as expect_tensor, and it has this shape, type and device.
void expect_matches(std::string_view op, std::string_view role, const Tensor& x, const Shape& shape,
                    DType dtype, Device device);
// `parameter` is on the device of `x`, with the type of `x` or its wide type.
void expect_parameter(std::string_view op, std::string_view role, const Tensor& parameter, const Tensor& x);
// No tape has saved any part of `x`.
void expect_unsaved(std::string_view op, const Tensor& x);
// A number that is finite and at least `low`.
void expect_at_least(std::string_view op, std::string_view role, double value, double low);
// A number in [0, 1].
void expect_fraction(std::string_view op, std::string_view role, double value);
// Sizes are not negative, and rank and element count are within the limits.
void expect_shape(std::string_view op, const Shape& shape);
// The axis counted from the front.
int resolve_axis(std::string_view op, int64_t axis, const Shape& shape);

}  // namespace ballast::detail
