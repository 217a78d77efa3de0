#pragma once

#include <ballast/core/base/message.h>
#include <ballast/core/data/shard.h>

namespace ballast::detail {

inline void expect_shard(std::string_view op, const Shard& shard) {
  expect(shard.index >= 0 && shard.index < shard.count, op, "expected a shard below ", shard.count, ", got ",
         shard.index);
}

}  // namespace ballast::detail
