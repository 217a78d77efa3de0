#include <ballast/cuda/libraries/nvjpeg_pool.h>
#include <ballast/cuda/runtime/context.h>
#include <ballast/cuda/runtime/postponed_frees.h>

#include <array>

namespace ballast::detail {

namespace {

class Pool {
 public:
  // Never destroyed: at exit the CUDA runtime may have gone.
  static Pool& get() {
    static Pool& pool = *new Pool;
    return pool;
  }

  PooledNvjpeg* take() {
    const std::lock_guard lock(mutex_);
    return count_ > 0 ? idle_[--count_] : nullptr;
  }

  bool keep(PooledNvjpeg* done) {
    const std::lock_guard lock(mutex_);
    if (count_ == idle_.size()) return false;
    idle_[count_++] = done;
    return true;
  }

 private:
  std::mutex mutex_;
  std::array<PooledNvjpeg*, kPictureDecoders> idle_{};
  size_t count_ = 0;
};

// A loader may end while another thread captures.
void give_back(PooledNvjpeg* done) {
  if (done->decoder.worth_keeping() && Pool::get().keep(done)) return;
  free_outside_captures([done] { delete done; });
}

}  // namespace

// Our kernel is short, and would otherwise wait for each of a step's to end.
PooledNvjpeg::PooledNvjpeg() : stream(make_urgent_stream("DataLoader"), cudaStreamDestroy) {}

std::shared_ptr<PooledNvjpeg> borrow_nvjpeg() {
  PooledNvjpeg* idle = Pool::get().take();
  return {idle != nullptr ? idle : new PooledNvjpeg, give_back};
}

}  // namespace ballast::detail
