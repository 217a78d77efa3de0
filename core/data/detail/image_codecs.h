#pragma once

#include <ballast/core/data/image.h>

#include <csetjmp>

namespace ballast::detail {

// An image as it is stored, and the TIFF structure of its EXIF data, if it has any.
struct Decoded {
  Image image;
  std::string exif;
};

// `op` starts their messages. A JPEG is RGB or grey; a PNG is RGB unless it is read as indices.
Decoded decode_jpeg(const std::string& op, std::string_view bytes, ImageMode mode);
Decoded decode_png(const std::string& op, std::string_view bytes, ImageMode mode);

void expect_image_size(std::string_view op, Size2 size);
// Its fields agree, and it is not empty.
void expect_image(std::string_view op, const Image& image);

// libjpeg and libpng report errors by longjmp. Returns false after one. `calls` may own nothing that has a
// destructor while it is in the library.
template <class Calls>
[[gnu::noinline]] bool survives(std::jmp_buf& landing, const Calls& calls) {
  if (setjmp(landing) != 0) return false;
  calls();
  return true;
}

}  // namespace ballast::detail
