#include <ballast/core/base/message.h>

#include <locale>
#include <sstream>

namespace ballast::detail {

std::string join(std::initializer_list<Piece> pieces) {
  std::ostringstream out;
  out.imbue(std::locale::classic());  // files hold this text too
  for (const Piece& piece : pieces) piece.print(out);
  return out.str();
}

void throw_error(std::string_view op, std::initializer_list<Piece> pieces) {
  throw Error(text(op, ": ", join(pieces)));
}

}  // namespace ballast::detail
