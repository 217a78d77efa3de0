#include <ballast/core/kernels/pieces.h>
#include <ballast/core/runtime/tensor_impl.h>

namespace ballast::detail {
namespace {

// Calls f(done, offset from the first piece, length, blank) for each run that lies in one piece.
template <class F>
void for_runs(const PieceTable& table, int64_t offset, int64_t length, const F& f) {
  int64_t row = offset / table.starts[table.count];
  int64_t position = offset - row * table.starts[table.count];
  int piece = table.piece_at(position);
  for (int64_t done = 0; done < length;) {
    const int64_t run = lesser(length - done, table.starts[piece + 1] - position);
    f(done, table.column(piece).offset(offset + done, row), run, table.blank[piece]);
    done += run;
    if (++piece == table.count) piece = 0, ++row;
    position = table.starts[piece];
  }
}

}  // namespace

PieceTable::PieceTable(const Tensors& pieces, const std::vector<const void*>& data,
                       const std::vector<bool>& unset)
    : count(static_cast<int>(pieces.size())), element_bytes(static_cast<int>(size_of(pieces[0].dtype()))) {
  const auto address = [&](int i) { return reinterpret_cast<intptr_t>(data[i]); };
  for (int i = 0; i < count; ++i) {
    const ChannelGeometry geometry = channels_of(pieces[i]);
    starts[i + 1] = starts[i] + static_cast<int>(geometry.channels * geometry.inner);
    origins[i] = (address(i) - address(0)) / element_bytes;
    blank[i] = !unset.empty() && unset[i];
  }
}

void PieceTable::gather(void* to, const void* first_piece, int64_t offset, int64_t length) const {
  for_runs(*this, offset, length, [&](int64_t done, int64_t at, int64_t run, bool unset) {
    char* target = static_cast<char*>(to) + done * element_bytes;
    if (unset) {
      memset(target, 0, run * element_bytes);
    } else {
      memcpy(target, static_cast<const char*>(first_piece) + at * element_bytes, run * element_bytes);
    }
  });
}

void PieceTable::scatter(void* first_piece, const void* from, int64_t offset, int64_t length) const {
  for_runs(*this, offset, length, [&](int64_t done, int64_t at, int64_t run, bool /*unset*/) {
    memcpy(static_cast<char*>(first_piece) + at * element_bytes,
           static_cast<const char*>(from) + done * element_bytes, run * element_bytes);
  });
}

// On a GPU no pack may lie in two pieces, and small maps must make whole packs within a tile.
bool suit_as_pieces(const Tensors& pieces) {
  constexpr int64_t kLargestOddMap = 256;
  int64_t channels = 0;
  for (const Tensor& x : pieces) {
    if (x.rank() < 2 || x.numel() == 0 || !is_floating(x.dtype()) || x.options() != pieces[0].options())
      return false;
    const int64_t inner = channels_of(x).inner;
    channels += x.size(1);
    if (channels * inner > INT32_MAX) return false;
    if (x.device() == Device::CPU || x.dtype() == DType::Float64) continue;
    const int64_t map_bytes = inner * size_of(x.dtype());
    if (!starts_a_pack(x) || x.size(1) * map_bytes % 16 != 0 ||
        (map_bytes % 16 != 0 && inner > kLargestOddMap))
      return false;
  }
  return channels > 1 && pieces.size() <= PieceTable::kMost;
}

}  // namespace ballast::detail
