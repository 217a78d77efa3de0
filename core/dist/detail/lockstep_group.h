#pragma once

#include <ballast/core/communicator.h>

namespace ballast::detail {

// Inside lockstep(), the communicator whose ranks are the parts; otherwise null.
Communicator* lockstep_group();

}  // namespace ballast::detail
