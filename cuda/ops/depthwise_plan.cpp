#include <ballast/cuda/ops/depthwise_plan.h>

#include <algorithm>
#include <limits>
#include <numeric>

namespace ballast::detail {
namespace {

constexpr int kWidestFilter = 7;
constexpr int kStagedBytes =
    46 << 10;  // four blocks to a multiprocessor of an H100, and no need to ask for it

int divided_up(int64_t a, int64_t b) { return static_cast<int>(ceil_div(a, b)); }

// The stride from one output of a phase to the next, in points of the input's lattice.
int64_t lattice_stride(const DepthwiseShape::Axis& axis) {
  return axis.stride / std::gcd(axis.stride, axis.dilation);
}

struct AxisLattices {
  Lattice in, out;
  int phases;
};

AxisLattices lattices_of(const DepthwiseShape::Axis& axis, const DepthwiseVariant& variant, bool of_input) {
  const auto stride = static_cast<int>(axis.stride);
  const auto phases = static_cast<int>(axis.dilation / std::gcd(axis.stride, axis.dilation));
  Lattice x{static_cast<int>(axis.x), static_cast<int>(-axis.padding), stride, Divisor(axis.dilation)};
  Lattice y{static_cast<int>(axis.y), 0, 1, Divisor(phases)};
  if (!of_input) return {x, y, phases};
  const int steps_in_padding = x.points_before(phases - 1, 0) / variant.up;
  x.origin = x.position(0, steps_in_padding * variant.up);
  y.origin = y.position(0, steps_in_padding - variant.lag());
  return {y, x, phases};
}

int row_steps(const DepthwisePlan& plan) {
  return std::max(divided_up(plan.out.rows.points_before(0, plan.out.rows.size), plan.variant.up), 1);
}

int64_t threads_in_band(const DepthwisePlan& plan) {
  return plan.row_phases.value() * plan.strips.value() * plan.column_phases.value();
}

// Groups begin at multiples of 64 bytes. Small ones have fewer filters to load and fewer sums to write.
int channels_last_group(int words) {
  const auto cost = [&](int group) { return divided_up(words, group) * group * (1 + group / 2000.0); };
  int best = std::min(words, kDepthwiseBlock);
  for (int group = 32; group < std::min(words, kDepthwiseBlock); group += 16) {
    if (cost(group) < cost(best)) best = group;
  }
  return best;
}

// Stages a tile if one fits shared memory: several whole planes, or else some rows of one.
void stage_planes(DepthwisePlan& plan, bool rows_divide) {
  const int64_t threads = threads_in_band(plan);
  if (threads > kDepthwiseBlock) return;
  const int most_bands = kDepthwiseBlock / static_cast<int>(threads);
  const int steps = row_steps(plan);
  int64_t in_bytes = plan.in.word_stride + 16;
  int64_t out_bytes = plan.out.word_stride + 16;
  int planes = static_cast<int>(std::min<int64_t>(kStagedBytes / (in_bytes + out_bytes), most_bands));
  int tile_steps = steps;
  if (planes > 0) {
    planes = even_part(plan.words, planes);
    in_bytes *= planes;
    out_bytes *= planes;
  } else {
    if (!rows_divide) return;
    planes = 1;
    const Lattice& in = plan.in.rows;
    const Lattice& out = plan.out.rows;
    const int64_t in_step = in.step.value() * plan.variant.down * in.stride;
    const int64_t out_step = out.step.value() * plan.variant.up * out.stride;
    const int64_t halo = (plan.variant.lag() + 1) * in_step;
    const int64_t fitting = (kStagedBytes - halo) / (in_step + out_step);
    // A single tile stands for whole planes, which do not fit. Wide padding can leave most of a plane unread.
    if (fitting < 1 || fitting >= steps) return;
    tile_steps = static_cast<int>(even_part(steps, fitting));
    const int bands = std::min(most_bands, tile_steps);
    tile_steps = divided_up(tile_steps, bands) * bands;
    if (tile_steps > fitting) tile_steps -= bands;
    in_bytes = tile_steps * in_step + halo;
    out_bytes = tile_steps * out_step;
  }
  plan.staged = true;
  plan.group = Divisor(planes);
  plan.band_steps = divided_up(tile_steps, most_bands / planes);
  while (tile_steps < steps && tile_steps % plan.band_steps != 0) ++plan.band_steps;
  plan.bands = Divisor(divided_up(tile_steps, plan.band_steps));
  plan.tiles = Divisor(divided_up(steps, tile_steps));
  // Each copy keeps its address's remainder by 16.
  plan.out.shared_offset = divided_up(in_bytes + 16, 16) * 16;
  plan.shared_bytes = plan.out.shared_offset + static_cast<int>(out_bytes) + 16;
  for (DepthwiseOperand* operand : {&plan.in, &plan.out}) {
    operand->plane_gap = planes > 1 && operand->word_stride % 32 == 0 ? 16 : 0;
    operand->plane_packs = Divisor(operand->word_stride / 16);
  }
}

void set_strides(DepthwiseOperand& operand, const DepthwiseShape& shape, int word_bytes, bool swapped) {
  const auto element = static_cast<int>(size_of(shape.dtype));
  Lattice& inner = swapped ? operand.rows : operand.columns;
  Lattice& outer = swapped ? operand.columns : operand.rows;
  inner.stride = shape.channels_last ? element * static_cast<int>(shape.channels) : element;
  outer.stride = inner.stride * inner.size;
  operand.word_stride = shape.channels_last ? word_bytes : outer.stride * outer.size;
  operand.image_stride = shape.channels * inner.size * outer.size * element;
}

// Each phase gets threads, whether or not the map is large enough to have a pixel in it.
bool has_idle_phases(const DepthwiseShape::Axis& axis) {
  return axis.dilation > std::max<int64_t>(axis.x, 64);
}

// Distances within an image, padding and the overhang of a strip included, have 32 bits.
bool has_short_distances(const DepthwiseShape& shape) {
  const auto reach = [](const DepthwiseShape::Axis& axis) {
    return static_cast<double>(axis.x + 2 * axis.padding + 32 * axis.dilation + 2 * axis.stride);
  };
  const auto width = static_cast<double>(std::max(shape.columns.x, shape.columns.y));
  const auto pixel_bytes = static_cast<double>(shape.channels * size_of(shape.dtype));
  return (reach(shape.rows) * width + reach(shape.columns)) * pixel_bytes < INT32_MAX &&
         shape.images <= INT32_MAX / 2;
}

}  // namespace

std::optional<DepthwisePlan> plan_depthwise(const DepthwiseShape& shape) {
  // The filter's longer side is compiled in. Threads walk along the other, whichever that is.
  const bool swapped = shape.rows.filter > shape.columns.filter;
  const DepthwiseShape::Axis& rows = swapped ? shape.columns : shape.rows;
  const DepthwiseShape::Axis& columns = swapped ? shape.rows : shape.columns;
  const auto stride = static_cast<int>(lattice_stride(rows));
  if (shape.dtype == DType::Float64 || columns.filter > kWidestFilter || columns.filter % 2 == 0 ||
      stride > 2 || stride != lattice_stride(columns) || !has_short_distances(shape) ||
      has_idle_phases(rows) || has_idle_phases(columns))
    return std::nullopt;

  DepthwisePlan plan;
  const bool pairs = shape.channels_last && shape.aligned && shape.channels % 2 == 0;
  const DepthwiseVariant variant{shape.dtype == DType::Float32 ? DepthwiseVariant::kFloat
                                 : pairs                       ? DepthwiseVariant::kHalfPair
                                                               : DepthwiseVariant::kHalf,
                                 static_cast<int>(columns.filter), shape.of_input ? 1 : stride,
                                 shape.of_input ? stride : 1, shape.of_weight};
  plan.variant = variant;
  plan.bfloat = shape.dtype == DType::BFloat16;
  plan.images = static_cast<int>(shape.images);
  plan.words = static_cast<int>(shape.channels / variant.channels());

  const AxisLattices down = lattices_of(rows, variant, shape.of_input);
  const AxisLattices across = lattices_of(columns, variant, shape.of_input);
  plan.in.rows = down.in;
  plan.out.rows = down.out;
  plan.in.columns = across.in;
  plan.out.columns = across.out;
  set_strides(plan.in, shape, variant.bytes(), swapped);
  set_strides(plan.out, shape, variant.bytes(), swapped);
  plan.row_phases = Divisor(down.phases);
  plan.column_phases = Divisor(across.phases);
  plan.strips = Divisor(divided_up(across.out.points_before(0, across.out.size), variant.strip()));
  const auto skips = [](const DepthwiseShape::Axis& axis) { return axis.stride > 1 && axis.dilation > 1; };
  plan.has_holes = shape.of_input && (skips(rows) || skips(columns));

  const auto height = static_cast<int>(rows.filter);
  plan.taps = height * variant.width;
  plan.row_tap_step = swapped ? 1 : variant.width;
  plan.column_tap_step = swapped ? height : 1;
  plan.filter_rows = (1U << height) - 1;
  if (shape.of_input) {
    plan.first_tap = (variant.width - 1) * (plan.row_tap_step + plan.column_tap_step);
    plan.row_tap_step *= -1;
    plan.column_tap_step *= -1;
    plan.filter_rows <<= variant.width - height;
  }
  for (int j = 0; j < variant.down; ++j) {
    for (int m = 0; variant.filter_row(j, m) >= 0; ++m)
      plan.reach[j] |= (plan.filter_rows >> variant.filter_row(j, m) & 1) << m;
  }

  if (shape.channels_last) {
    plan.group = Divisor(channels_last_group(plan.words));
  } else {
    stage_planes(plan, !swapped && !plan.has_holes);
  }
  plan.groups = Divisor(divided_up(plan.words, plan.group.value()));
  const int filter_bytes = plan.group.as_int() * plan.taps * variant.bytes() + 16;
  const int sum_bytes = kDepthwiseBlock * variant.width * variant.channels() * 4;
  plan.shared_bytes = std::max(plan.shared_bytes, shape.of_weight ? sum_bytes : filter_bytes);
  return plan;
}

void fill_card(DepthwisePlan& plan, int64_t resident_blocks) {
  int64_t blocks = std::max<int64_t>(resident_blocks / plan.groups.value(), 1);  // for each group
  // The fewest workers that take no more rounds than `most` would.
  const auto workers_within = [&](int64_t most) {
    return static_cast<int>(even_part(plan.images, std::max<int64_t>(most, 1)));
  };
  if (plan.staged) {
    plan.workers = workers_within(blocks / plan.tiles.value());
    plan.blocks = plan.groups.value() * plan.tiles.value() * plan.workers;
    return;
  }
  const int steps = row_steps(plan);
  const int64_t threads = threads_in_band(plan) * plan.group.value();
  // Where a block has little to set up, a few waves of short ones end more evenly: 5 to 10% on an H100.
  constexpr int kStepsInWave = 32;
  if (plan.variant.width <= 3 && !plan.variant.sums_weights)
    blocks *=
        std::clamp<int64_t>(threads * steps * plan.images / (blocks * kDepthwiseBlock * kStepsInWave), 1, 4);
  // More bands share the work more evenly, but each reads some rows of the next.
  constexpr int kMostBands = 256;
  double least = std::numeric_limits<double>::infinity();
  for (int bands = 1; bands <= std::min(steps, kMostBands); ++bands) {
    const int band_steps = divided_up(steps, bands);
    if (divided_up(steps, band_steps) != bands) continue;
    const int workers = workers_within(blocks * kDepthwiseBlock / (threads * bands));
    const int64_t needed = ceil_div(threads * bands * workers, kDepthwiseBlock);
    const double cost = static_cast<double>(ceil_div(plan.images, workers) * ceil_div(needed, blocks)) *
                        (band_steps + 1 + (bands > 1 ? plan.variant.lag() : 0));
    if (cost >= least) continue;
    least = cost;
    plan.bands = Divisor(bands);
    plan.band_steps = band_steps;
    plan.workers = workers;
    plan.blocks = needed * plan.groups.value();
  }
}

}  // namespace ballast::detail
