#pragma once

#include <ballast/ballast.h>

// Writers of the files that Ballast reads, for the tests and the fuzzers.

struct JpegStyle {
  std::string exif{};
  bool progressive = false;
  bool ycck = false;  // for four channels, which are inverted inks
};
std::string encode_jpeg(ballast::Image image, const JpegStyle& style = {});
// A TIFF structure that holds only this.
std::string exif_orientation(char orientation);

struct PngStyle {
  bool sixteen_bits = false;
  bool interlaced = false;
  std::string exif{};
};
std::string encode_png(const ballast::Image& image, const PngStyle& style = {});

// An IDX file of bytes.
std::string encode_idx(const ballast::Shape& shape, const std::string& values);
std::string safetensors(const std::string& header, const std::string& data);
// `header` is the first 512 bytes of a tar entry.
void set_tar_checksum(char* header);
std::string tar(const std::vector<std::pair<std::string, std::string>>& files);
void write_gzip(const std::string& path, const std::string& bytes);
