// The library itself calls nothing here, so only programs that can decode on a GPU link this file.
#include <ballast/core/data/image_folder.h>
#include <ballast/core/detail/check.h>

#include <cstdlib>

namespace ballast {

#ifdef BALLAST_WITH_NVJPEG
namespace {

// The driver maps streams onto 8 hardware queues by default, and each queue runs in order. nvJPEG has dozens
// of streams, and one that shares a queue with a captured step waits for all of it. More queues take half a
// second to start. The driver reads the variable first thing, and setenv() is safe only before there are
// threads, so this comes before the program's globals.
[[gnu::constructor(200)]] void ask_for_more_queues() { setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0); }

}  // namespace
#endif

Tensor ImageToTensor::operator()(const Image& image, SampleRandom& random) const {
  detail::expect_fraction("ImageToTensor", "flip", flip);
  const auto convert = [&](const Image& shown) {
    return format ? to_tensor(shown, *format) : to_byte_tensor(shown);
  };
  return flip > 0 && random.chance(flip) ? convert(ballast::flip(image)) : convert(image);
}

}  // namespace ballast
