#include <ballast/core/base/environment.h>
#include <ballast/core/data/detail/cropping.h>
#include <ballast/core/data/detail/orientation.h>
#include <ballast/core/data/detail/waiting_picture.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/runtime/tensor_impl.h>

#include <cstring>
#include <utility>

namespace ballast::detail {

namespace {

thread_local DecodingOffer* current_offer = nullptr;

SampledAxis sampled_axis(const ResampledAxis& axis) {
  const auto [first, end] = axis.inputs();
  const double centre =
      axis.begin - static_cast<double>(first) + (static_cast<double>(axis.first) + 0.5) * axis.step() - 0.5;
  return {static_cast<float>(centre), static_cast<float>(axis.step()), static_cast<int>(end - first),
          static_cast<int>(axis.count)};
}

}  // namespace

#ifdef BALLAST_WITH_NVJPEG
bool decodes_pictures(Device device) {
  return device == Device::CUDA && !environment_flag("BALLAST_NO_NVJPEG");
}
std::unique_ptr<PictureDecoder> make_picture_decoder() { return PictureDecoder::cuda(); }
#else
bool decodes_pictures(Device /*device*/) { return false; }
std::unique_ptr<PictureDecoder> make_picture_decoder() { fail("DataLoader", "this build has no nvJPEG"); }
#endif

PictureLevels::PictureLevels(const ImageToTensor& transform, ImageMode image_mode)
    : mode(image_mode),
      channels(mode == ImageMode::RGB ? 3 : 1),
      flip(transform.flip),
      format(transform.format) {
  Image ramp({1, 256}, channels);
  for (size_t i = 0; i < ramp.pixels.size(); ++i) ramp.pixels[i] = static_cast<uint8_t>(i / channels);
  const Tensor values = applied_to(ramp);
  dtype = values.dtype();
  table = bytes_of(values);
}

WaitingPicture::WaitingPicture(std::string op, std::string file, const PlainJpeg& header,
                               const CropRule& rule, std::shared_ptr<const PictureLevels> levels,
                               SampleRandom& random)
    : op_(std::move(op)), file_(std::move(file)), levels_(std::move(levels)) {
  const ImageTurn turn(header.orientation);
  const Size2 upright = turn.upright(header.size);
  crop_ = rule(upright, random);
  const CropAxes axes = crop_axes(op_, upright, crop_);
  const Box part = turn.as_stored(axes.inputs(), header.size);
  job_ = {.file = file_,
          .stored = header.size,
          .channels = levels_->channels,
          .top = part.top,
          .left = part.left,
          .part = part.size,
          .swapped = turn.swapped,
          .rows_reversed = turn.rows_reversed,
          .columns_reversed = turn.columns_reversed,
          .rows = sampled_axis(axes.rows),
          .columns = sampled_axis(axes.columns),
          .mirrored = levels_->flip > 0 && random.chance(levels_->flip),
          .levels = levels_->table};
}

void WaitingPicture::make_on_host(void* sample) const {
  SampleRandom unused(0, 0, 0);
  const CropRule drawn = [&](Size2 /*image*/, SampleRandom& /*random*/) { return crop_; };
  Image part = decode_by_rule(op_, file_, levels_->mode, drawn, unused, true);
  if (job_.mirrored) part = flip(std::move(part));
  const Tensor values = levels_->applied_to(part);
  std::memcpy(sample, read_bytes(values), values.nbytes());
}

void WaitingPicture::make(const Tensors& results) { make_on_host(write_bytes(results[0])); }

DecodingOffer::DecodingOffer(bool open) : outer_(std::exchange(current_offer, open ? this : nullptr)) {}

DecodingOffer::~DecodingOffer() { current_offer = outer_; }

DecodingOffer* DecodingOffer::current() { return current_offer; }

Tensor DecodingOffer::accept(std::shared_ptr<WaitingPicture> picture) {
  picture_ = std::move(picture);
  const PictureJob& job = picture_->job();
  Tensor input = unallocated({job.channels, job.rows.outputs, job.columns.outputs}, {picture_->dtype()});
  defer(picture_, {input}, {});
  input_ = TensorAccess::handle(input);
  version_ = is_deferred(input) ? -1 : impl(input).storage->version();
  return input;
}

// Without fusion, or in the search for a NaN, nothing is deferred. The GPU then still decodes the file, so
// that the run sees the same pixels.
std::shared_ptr<const WaitingPicture> DecodingOffer::picture_of(const Tensor& input) const {
  if (!picture_ || input_.lock() != TensorAccess::handle(input)) return nullptr;
  // One that the data set keeps would have the CPU's pixels the next time.
  if (!sole_owner(input)) return nullptr;
  Storage& storage = *impl(input).storage;
  const bool untouched =
      version_ < 0 ? recipe_of<WaitingPicture>(input).recipe == picture_
                   : storage.version() == version_ && storage.exposure() != Storage::Exposure::Writing;
  return untouched ? picture_ : nullptr;
}

}  // namespace ballast::detail
