#include <ballast/core/kernels/philox.h>

#include <set>

#include "support.h"

TEST_CASE("Philox gives its published answers") {
  const auto words = [](detail::RandomBits bits) { return std::vector<uint32_t>(bits.word, bits.word + 4); };
  CHECK(words(detail::philox(0, 0, 0)) ==
        std::vector<uint32_t>{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(words(detail::philox(~0ULL, ~0ULL, ~0ULL)) ==
        std::vector<uint32_t>{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
}

TEST_CASE("a random permutation is a permutation, and favours no place") {
  for (const int64_t count : {1, 2, 16, 17, 1000}) {
    std::set<int64_t> seen;
    for (int64_t i = 0; i < count; ++i) seen.insert(detail::permuted(i, count, 3, 4));
    CHECK(static_cast<int64_t>(seen.size()) == count);
    CHECK(*seen.rbegin() == count - 1);
  }
  std::array<int, 10> hits{};
  for (int stream = 0; stream < 5000; ++stream) ++hits.at(detail::permuted(0, 10, 1, stream));
  for (const int count : hits) CHECK(std::abs(count - 500) < 90);
}

DEVICE_TEST("a seed gives the same numbers on each device and in each layout") {
  manual_seed(8);
  const Tensor first = rand({2, 3, 4});
  const Tensor second = randn({5}, {DType::Float64});
  manual_seed(8);
  CHECK(same(rand({2, 3, 4}, {DType::Float32, device, Layout::ChannelsLast}), first));
  CHECK(close(randn({5}, {DType::Float64, device}), second, 1e-14));
  CHECK(!same(rand({2, 3, 4}, {.device = device}), first));
}

DEVICE_TEST("random numbers have their distributions") {
  const TensorOptions options{DType::Float64, device};
  const Tensor normal = normal_(empty({200'000}, options), 1, 2);
  CHECK(near(mean(normal), {1}, 0.02));
  CHECK(near(mean((normal - 1) * (normal - 1)), {4}, 0.02));
  CHECK(near(mean(abs(uniform_(empty({200'000}, options), -3, 3))), {1.5}, 0.01));
  const Values coarse = rand({5000}, {DType::BFloat16, device}).to_vector();
  CHECK(*std::max_element(coarse.begin(), coarse.end()) < 1);
  const Values whole = randint(-1, 2, {300}, {DType::Int32, device}).to_vector();
  CHECK(std::set(whole.begin(), whole.end()) == std::set<double>{-1, 0, 1});
  CHECK_ERROR(randint(0, 300, {1}, {DType::UInt8}), "randint", "uint8", "300");
  CHECK_ERROR(randn({1}, {DType::Int64}), "randn", "int64");
}
