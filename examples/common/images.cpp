#include "images.h"

using namespace ballast;

ImageTransform random_crops(int64_t size, double least_area) {
  return [=](const Image& image, SampleRandom& random) {
    const Image part = random_resized_crop(image, size, random, {.scale = {least_area, 1}});
    return to_tensor(random.chance(0.5) ? flip(part) : part, PixelFormat::imagenet());
  };
}

ImageTransform centre_crops(int64_t size, int64_t shorter) {
  return [=](const Image& image, SampleRandom&) {
    return to_tensor(center_crop(resize_shorter(image, shorter), size), PixelFormat::imagenet());
  };
}

DataLoader ordered_loader(const Dataset& data, Device device, int workers) {
  return {
      data,
      {.batch = 32, .shuffle = false, .device = device, .layout = Layout::ChannelsLast, .workers = workers}};
}

ImageFiles::ImageFiles(const std::string& path, ImageTransform transform)
    : paths_(find_images(path)), transform_(std::move(transform)) {
  if (paths_.empty()) throw Error("expected JPEG or PNG files in " + path + ", found none");
}
