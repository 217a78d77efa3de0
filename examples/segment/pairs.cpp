#include "pairs.h"

#include <filesystem>

#include "images.h"

using namespace ballast;
namespace fs = std::filesystem;

namespace {

std::string size_text(const Image& image) {
  return std::to_string(image.size.width) + "x" + std::to_string(image.size.height);
}

}  // namespace

PathPairs pair_paths(const std::string& folder, const std::string& masks) {
  PathPairs paths;
  std::map<fs::path, std::string> owners;
  for (const std::string& image : some_images(folder)) {
    fs::path name = image == folder ? fs::path(image).filename() : fs::path(image).lexically_relative(folder);
    const auto [owner, fresh] = owners.try_emplace(masks / name.replace_extension(".png"), image);
    if (!fresh)
      throw Error(owner->second + " and " + image + " would share the mask " + owner->first.string());
    paths.emplace_back(image, owner->first);
  }
  return paths;
}

std::pair<PathPairs, PathPairs> find_pairs(const std::string& data, std::string& test) {
  const auto pairs = [](const fs::path& folder, const std::string& images) {
    const fs::path split = fs::path(images).filename();
    return pair_paths(images, split == "images" ? folder / "masks" : folder / "masks" / split);
  };
  const bool given = !test.empty();
  std::string images = fs::path(data) / "images";
  use_splits(images, test, /*loose=*/true);
  const PathPairs train = pairs(data, images);
  return {train, given ? pairs(test, fs::path(test) / "images") : test.empty() ? train : pairs(data, test)};
}

Image read_mask(const std::string& path, const Image& image, Labels labels) {
  Image mask = read_labels(path, labels);
  if (mask.size != image.size)
    throw Error(path + ": expected its image's size, " + size_text(image) + ", got " + size_text(mask));
  return mask;
}

Images open_pairs(const PathPairs& paths, Labels labels, int64_t size, bool augment) {
  Images images{std::make_shared<Pairs>(paths, labels, size, augment), {}};
  for (const auto& [image, mask] : paths) images.files.insert(images.files.end(), {image, mask});
  return images;
}

// The image and its mask take the same box and the same flip.
Sample Pairs::get(int64_t index, SampleRandom& random) const {
  Image image = read_image(paths_[index].first);
  Image mask = read_mask(paths_[index].second, image, labels_);
  const Box box = augment_ ? random_box(image.size, random, {.scale = {0.5, 1}}) : Box{0, 0, image.size};
  image = resize(image, box, size_);
  mask = resize(mask, box, size_, Resample::Nearest);
  if (augment_ && random.chance(0.5)) {
    image = flip(image);
    mask = flip(mask);
  }
  return {to_tensor(image, PixelFormat::imagenet()), mask_to_tensor(mask)};
}
