#include <ballast/core/runtime/tensor_impl.h>
#include <ballast/cuda/ops/groups_plan.h>

#include <algorithm>
#include <limits>
#include <numeric>

namespace ballast::detail {
namespace {

constexpr int kMostWarps = 8;
constexpr int kSharedPacks = (52 << 10) / 16;  // four blocks to a multiprocessor of an H100

GroupsAxis axis_of(bool of_input, int filter, int stride, int padding, int dilation) {
  const int common = filter == 1 ? stride : std::gcd(stride, dilation);
  GroupsAxis axis;
  axis.dilation = dilation / common;
  if (!of_input) {
    axis.phase[0] = {filter, 0, -padding};
    axis.in_step = common;
    axis.stride = stride / common;
    return axis;
  }
  axis.phases = Divisor(stride);
  axis.tap_step = -stride / common;
  for (int phase = 0; phase < stride; ++phase) {
    for (int tap = 0; tap < filter; ++tap) {
      const int distance = phase + padding - tap * dilation;
      if (distance % stride == 0) axis.phase[phase] = {axis.phase[phase].taps + 1, tap, distance / stride};
    }
  }
  return axis;
}

GroupsOperand operand_of(const Tensor& x, int groups) {
  const auto pack = static_cast<int>(16 / size_of(x.dtype()));
  const Shape strides = x.strides();
  GroupsOperand operand;
  operand.height = static_cast<int>(x.size(2));
  operand.width = static_cast<int>(x.size(3));
  operand.channels = static_cast<int>(x.size(1) / groups);
  operand.packs = static_cast<int>(ceil_div(operand.channels, pack));
  operand.image_stride = static_cast<int>(strides[0]);
  operand.channel_stride = static_cast<int>(strides[1]);
  operand.row_stride = static_cast<int>(strides[2]);
  operand.column_stride = static_cast<int>(strides[3]);
  operand.whole_packs =
      x.layout() == Layout::ChannelsLast && operand.channels % pack == 0 && starts_a_pack(x);
  return operand;
}

GroupsFilters filters_of(const Convolution& p) {
  const Shape strides = p.w.strides();
  GroupsFilters w{1,
                  static_cast<int>(p.w.size(0) / p.groups),
                  static_cast<int>(p.w.size(1)),
                  static_cast<int>(p.w.size(3)),
                  static_cast<int>(p.w.shape().numel(2)),
                  static_cast<int>(strides[0]),
                  static_cast<int>(strides[1]),
                  static_cast<int>(strides[3])};
  if (size_of(p.w.dtype()) == 2 && w.filters == w.channels && 8 % w.channels == 0 && p.x.size(1) % 8 == 0)
    w.merged = 8 / w.channels;
  return w;
}

int inputs_for(const GroupsAxis& axis, int outputs) {
  return (outputs - 1) * axis.stride + (greater(axis.most_taps(), 1) - 1) * axis.dilation + 1;
}

// Weighs the pixels that tiles leave idle against the inputs that they share with their neighbours.
bool choose_tile(GroupsPlan& plan) {
  constexpr int kMostInputs = kSharedPacks / 2;
  const auto height = static_cast<int>(ceil_div(plan.out.height, plan.down.phases.value()));
  const auto width = static_cast<int>(ceil_div(plan.out.width, plan.across.phases.value()));
  const int64_t work =
      kTilePixels * (1 + plan.down.most_taps() * plan.across.most_taps() * plan.out.packs / 4);
  int64_t least = std::numeric_limits<int64_t>::max();
  const auto consider = [&](int rows, int columns) {
    const int inputs = inputs_for(plan.down, rows) * inputs_for(plan.across, columns);
    const int images = std::min({plan.images, kTilePixels / (rows * columns), kMostInputs / inputs});
    if (images == 0) return;
    const int64_t tiles = ceil_div(plan.images, images) * ceil_div(height, rows) * ceil_div(width, columns);
    // Short rows of a channels-first plane fill only part of the sectors that they touch.
    const int64_t ends = plan.channels_last ? 0 : 8 * images * inputs_for(plan.down, rows);
    // Eight pixels are read at once, which takes twice as long if a halo lies between them.
    const int64_t conflicts = inputs_for(plan.across, columns) > columns
                                  ? work * (8 - std::gcd(columns, 8)) / greater(columns, 8) / 2
                                  : 0;
    const int64_t cost = tiles * (work + conflicts + images * inputs + ends);
    if (cost >= least) return;
    least = cost;
    plan.tile_images = images;
    plan.tiles = static_cast<int>(tiles);
    plan.out.rows = Divisor(rows);
    plan.out.columns = Divisor(columns);
  };
  for (int widest = kTilePixels; widest >= 8; widest /= 2) {
    const int columns = even_part(width, widest);
    for (int rows = std::min(height, kTilePixels / columns); rows > 0; --rows) consider(rows, columns);
  }
  plan.tiles_down = Divisor(ceil_div(height, plan.out.rows.value()));
  plan.tiles_across = Divisor(ceil_div(width, plan.out.columns.value()));
  plan.in.rows = Divisor(inputs_for(plan.down, plan.out.rows.as_int()));
  plan.in.columns = Divisor(inputs_for(plan.across, plan.out.columns.as_int()));
  for (GroupsOperand* operand : {&plan.in, &plan.out})
    operand->pixels = Divisor(plan.tile_images * operand->rows.value() * operand->columns.value());
  plan.in.pitch = plan.in.pixels.as_int() | 1;
  plan.out.pitch = kTilePixels | 1;
  return plan.tiles > 0;
}

// As many warps as there is room for, and then as many packs of the input at a time.
bool fill_block(GroupsPlan& plan, bool of_weight, int pack) {
  const int taps = of_weight ? even_part(plan.w.taps, kMostSummedChunks)
                             : greater(plan.down.most_taps() * plan.across.most_taps(), 1);
  const int out_packs = even_part(plan.out.packs, kMostWarps);
  const auto second_packs = [&](int in_packs) {
    return out_packs * (of_weight ? plan.out.pitch : in_packs * taps * pack);
  };
  const auto group_packs = [&](int in_packs) { return in_packs * plan.in.pitch + second_packs(in_packs); };
  const int most_groups = std::min(kMostWarps / out_packs, kSharedPacks / group_packs(1));
  if (most_groups == 0) return false;
  plan.bundle = even_part(plan.groups, most_groups);
  int in_packs = std::min(plan.in.packs, (of_weight ? kMostSummedChunks : kMostStagedChunks) / taps);
  while (plan.bundle * group_packs(in_packs) > kSharedPacks) --in_packs;
  in_packs = even_part(plan.in.packs, in_packs);

  for (const auto& [operand, packs] : {std::pair{&plan.in, in_packs}, {&plan.out, out_packs}}) {
    operand->staged_packs = Divisor(packs);
    operand->parts = Divisor(ceil_div(operand->packs, packs));
    operand->bundle_packs = Divisor(int64_t{plan.bundle} * packs);
  }
  plan.bundles = Divisor(ceil_div(plan.groups, plan.bundle));
  plan.warps = plan.bundle * out_packs;
  plan.part_taps = Divisor(taps);
  plan.tap_parts = Divisor(ceil_div(plan.w.taps, taps));
  plan.second_offset = 16 * plan.bundle * in_packs * plan.in.pitch;
  // The results of a tile take the place of its operands.
  plan.shared_bytes = 16 * (std::max(plan.bundle * group_packs(in_packs), plan.warps * plan.out.pitch) + 1);
  return true;
}

}  // namespace

std::optional<GroupsPlan> plan_groups(ConvolutionPass pass, const Convolution& p) {
  // Within these, all places and counts have 32 bits.
  constexpr int64_t kMostValues = INT32_MAX / 2, kMostWeights = 1 << 24, kMostDistance = 1024;
  if (p.x.dtype() == DType::Float64 || std::max(p.w.size(2), p.w.size(3)) > 7 ||
      std::max(p.stride.height, p.stride.width) > 2 || std::max(p.x.numel(), p.y.numel()) > kMostValues ||
      p.w.numel() > kMostWeights ||
      std::max({p.padding.height, p.padding.width, p.dilation.height, p.dilation.width}) > kMostDistance)
    return std::nullopt;
  const bool of_input = pass == ConvolutionPass::InputGradient;
  const auto axis = [&](int64_t filter, int64_t Size2::*side) {
    return axis_of(of_input, static_cast<int>(filter), static_cast<int>(p.stride.*side),
                   static_cast<int>(p.padding.*side), static_cast<int>(p.dilation.*side));
  };
  GroupsPlan plan;
  plan.w = filters_of(p);
  plan.images = static_cast<int>(p.x.size(0));
  plan.groups = static_cast<int>(p.groups / plan.w.merged);
  plan.channels_last = p.x.layout() == Layout::ChannelsLast;
  plan.in = operand_of(of_input ? p.y : p.x, plan.groups);
  plan.out = operand_of(of_input ? p.x : p.y, plan.groups);
  plan.down = axis(p.w.size(2), &Size2::height);
  plan.across = axis(p.w.size(3), &Size2::width);
  const auto pack = static_cast<int>(16 / size_of(p.x.dtype()));
  if (!choose_tile(plan) || !fill_block(plan, pass == ConvolutionPass::WeightGradient, pack))
    return std::nullopt;
  return plan;
}

}  // namespace ballast::detail
