#pragma once

#include <ballast/core/error.h>

#include <ostream>
#include <string>
#include <string_view>

// Messages and errors. Every error starts with the name of the op.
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
[[noreturn, gnu::cold]] void throw_error(std::string_view op, std::initializer_list<Piece> pieces);

template <class... Parts>
std::string text(const Parts&... parts) {
  return join({Piece(parts)...});
}

template <class... Parts>
[[noreturn]] void fail(std::string_view op, const Parts&... parts) {
  throw_error(op, {Piece(parts)...});
}

template <class... Parts>
void expect(bool holds, std::string_view op, const Parts&... parts) {
  if (!holds) fail(op, parts...);
}

}  // namespace ballast::detail
