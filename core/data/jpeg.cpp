#include <ballast/core/data/detail/image_codecs.h>
#include <ballast/core/detail/check.h>

// jpeglib.h needs FILE, and jerror.h needs jpeglib.h.
// clang-format off
#include <array>
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace ballast::detail {

namespace {

struct JpegDecoder {
  jpeg_decompress_struct info{};
  jpeg_error_mgr errors{};
  jpeg_progress_mgr progress{};
  std::jmp_buf landing{};
  std::array<char, JMSG_LENGTH_MAX> message{};

  JpegDecoder() {
    info.err = jpeg_std_error(&errors);
    info.client_data = this;
    errors.error_exit = give_up;
    // libjpeg would fill in lost pixels with grey and go on. Its other warnings are about harmless oddities.
    errors.emit_message = [](j_common_ptr common, int /*level*/) {

#ifdef D_ARITH_CODING_SUPPORTED
      if (common->err->msg_code == JWRN_ARITH_BAD_CODE) give_up(common);
#endif
      for (const int code : {JWRN_JPEG_EOF, JWRN_HIT_MARKER, JWRN_HUFF_BAD_CODE, JWRN_MUST_RESYNC}) {
        if (common->err->msg_code == code) give_up(common);
      }
    };
    // Each scan of a progressive file goes over the whole image, and real ones have about ten.
    progress.progress_monitor = [](j_common_ptr common) {
      auto& self = *static_cast<JpegDecoder*>(common->client_data);
      if (self.info.input_scan_number <= 100) return;
      std::snprintf(self.message.data(), self.message.size(), "more than 100 scans");
      std::longjmp(self.landing, 1);
    };
  }
  JpegDecoder(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&info); }

  static void give_up(j_common_ptr common) {
    auto& self = *static_cast<JpegDecoder*>(common->client_data);
    common->err->format_message(common, self.message.data());
    std::longjmp(self.landing, 1);
  }
};

// Adobe's programs, which are the ones that write CMYK, store the inks inverted.
Image rgb_from_inks(const Image& inks, bool inverted) {
  Image rgb(inks.size, 3);
  const auto light = [&](size_t i) { return inverted ? inks.pixels[i] : 255 - inks.pixels[i]; };
  for (size_t i = 0; i < rgb.pixels.size(); ++i)
    rgb.pixels[i] = static_cast<uint8_t>((light(i / 3 * 4 + i % 3) * light(i / 3 * 4 + 3) + 127) / 255);
  return rgb;
}

}  // namespace

Decoded decode_jpeg(const std::string& op, std::string_view bytes, ImageMode mode) {
  JpegDecoder decoder;
  jpeg_decompress_struct& info = decoder.info;
  Decoded result;
  const bool whole = survives(decoder.landing, [&] {
    jpeg_create_decompress(&info);
    info.progress = &decoder.progress;
    jpeg_mem_src(&info, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_save_markers(&info, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&info, TRUE);
    expect_image_size(op, {info.image_height, info.image_width});
    // Huffman codes take a bit or more for each block of 8x8 pixels.
    expect(info.arith_code != 0 || size_t{info.image_height} * info.image_width / 64 <= 8 * bytes.size(), op,
           "it is a damaged JPEG file: it is cut short");
    for (auto* marker = info.marker_list; marker != nullptr && result.exif.empty(); marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with({"Exif\0\0", 6})) result.exif = data.substr(6);
    }
    info.out_color_space = info.num_components == 4  ? JCS_CMYK
                           : mode == ImageMode::Grey ? JCS_GRAYSCALE
                                                     : JCS_RGB;
    jpeg_start_decompress(&info);
    result.image = Image({info.output_height, info.output_width}, info.output_components);
    while (info.output_scanline < info.output_height) {
      JSAMPROW row = result.image.row(info.output_scanline);
      jpeg_read_scanlines(&info, &row, 1);
    }
  });
  expect(whole, op,
         "it is a damaged or unsupported JPEG file: ", static_cast<const char*>(decoder.message.data()));
  if (result.image.channels == 4) result.image = rgb_from_inks(result.image, info.saw_Adobe_marker != 0);
  return result;
}

}  // namespace ballast::detail
