#include <ballast/autograd/detail/options.h>
#include <ballast/layers/normalize.h>

namespace ballast {

Normalize::Normalize(const NormalizeOptions& options) : options_(options) {
  detail::check_options("Normalize", options);
}

}  // namespace ballast
