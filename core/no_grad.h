#pragma once

namespace ballast {

namespace detail {
struct ViewRecorder;
}

/// Pauses this thread's Tape while it lives.
class NoGrad {
 public:
  NoGrad();
  ~NoGrad();
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;

 private:
  detail::ViewRecorder* paused_;
};

}  // namespace ballast
