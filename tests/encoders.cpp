#include "encoders.h"

#include <png.h>
#include <zlib.h>

#include <cstdio>
#include <cstring>
#include <numeric>
// jpeglib.h needs the declarations above.
#include <jpeglib.h>

using namespace ballast;

std::string encode_jpeg(Image image, const JpegStyle& style) {
  jpeg_compress_struct out{};
  jpeg_error_mgr errors{};
  out.err = jpeg_std_error(&errors);
  jpeg_create_compress(&out);
  unsigned char* buffer = nullptr;
  unsigned long length = 0;
  jpeg_mem_dest(&out, &buffer, &length);
  out.image_height = image.size.height;
  out.image_width = image.size.width;
  out.input_components = static_cast<int>(image.channels);
  out.in_color_space = image.channels == 1 ? JCS_GRAYSCALE : image.channels == 3 ? JCS_RGB : JCS_CMYK;
  jpeg_set_defaults(&out);
  jpeg_set_quality(&out, 100, TRUE);
  if (style.ycck) jpeg_set_colorspace(&out, JCS_YCCK);
  if (style.progressive) jpeg_simple_progression(&out);
  jpeg_start_compress(&out, TRUE);
  const std::string exif = std::string("Exif\0\0", 6) + style.exif;
  jpeg_write_marker(&out, JPEG_APP0 + 1, reinterpret_cast<const JOCTET*>(exif.data()), exif.size());
  for (int64_t y = 0; y < image.size.height; ++y) {
    JSAMPROW row = image.row(y);
    jpeg_write_scanlines(&out, &row, 1);
  }
  jpeg_finish_compress(&out);
  std::string bytes(reinterpret_cast<char*>(buffer), length);
  jpeg_destroy_compress(&out);
  std::free(buffer);
  return bytes;
}

std::string exif_orientation(char orientation) {
  std::string tiff("II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0?\0\0\0\0\0\0\0", 26);
  tiff[tiff.find('?')] = orientation;
  return tiff;
}

std::string encode_png(const Image& image, const PngStyle& style) {
  std::string bytes;
  png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
  png_infop info = png_create_info_struct(png);
  const auto append = [](png_structp writer, png_bytep data, size_t count) {
    static_cast<std::string*>(png_get_io_ptr(writer))->append(data, data + count);
  };
  png_set_write_fn(png, &bytes, append, [](png_structp) {});
  const int types[] = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GA, PNG_COLOR_TYPE_RGB, PNG_COLOR_TYPE_RGBA};
  png_set_IHDR(png, info, image.size.width, image.size.height, style.sixteen_bits ? 16 : 8,
               types[image.channels - 1], style.interlaced ? PNG_INTERLACE_ADAM7 : PNG_INTERLACE_NONE, 0, 0);
  std::vector<uint8_t> exif(style.exif.begin(), style.exif.end());
  if (!exif.empty()) png_set_eXIf_1(png, info, exif.size(), exif.data());
  std::vector<uint8_t> values;
  for (const uint8_t value : image.pixels) values.insert(values.end(), style.sixteen_bits ? 2 : 1, value);
  std::vector<png_bytep> rows;
  for (size_t at = 0; at < values.size(); at += values.size() / image.size.height)
    rows.push_back(&values[at]);
  png_set_rows(png, info, rows.data());
  png_write_png(png, info, 0, nullptr);
  png_destroy_write_struct(&png, &info);
  return bytes;
}

std::string encode_idx(const Shape& shape, const std::string& values) {
  std::string header{0, 0, 8, static_cast<char>(shape.rank())};
  for (const int64_t size : shape) {
    for (const int shift : {24, 16, 8, 0}) header += static_cast<char>(size >> shift);
  }
  return header + values;
}

std::string safetensors(const std::string& header, const std::string& data) {
  const uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), 8) + header + data;
}

void set_tar_checksum(char* header) {
  std::memset(header + 148, ' ', 8);
  const auto* bytes = reinterpret_cast<const uint8_t*>(header);
  std::snprintf(header + 148, 7, "%06o", std::accumulate(bytes, bytes + 512, 0U) & 0777777);
}

std::string tar(const std::vector<std::pair<std::string, std::string>>& files) {
  std::string archive;
  for (const auto& [name, contents] : files) {
    std::string header(512, 0);
    name.copy(header.data(), 100);
    std::snprintf(&header[124], 12, "%011o", static_cast<unsigned>(contents.size()));
    header[156] = name.ends_with('/') ? '5' : '0';
    set_tar_checksum(header.data());
    archive.append(header).append(contents).append(-contents.size() % 512, 0);
  }
  return archive.append(1024, 0);
}

void write_gzip(const std::string& path, const std::string& bytes) {
  gzFile file = gzopen(path.c_str(), "wb1");
  gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size()));
  gzclose(file);
}
