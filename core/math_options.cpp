#include <ballast/core/math_options.h>

#include <mutex>

namespace ballast {

namespace {

std::mutex math_mutex;
MathOptions the_math_options;

}  // namespace

void set_math_options(const MathOptions& options) {
  const std::lock_guard lock(math_mutex);
  the_math_options = options;
}

MathOptions math_options() {
  const std::lock_guard lock(math_mutex);
  return the_math_options;
}

}  // namespace ballast
