#pragma once

#include <stdexcept>

namespace ballast {

/// Every failure that the library reports. The message reads "op: expected ..., got ...".
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A device ran out of memory even after its cache was emptied. The program can go on with less.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

}  // namespace ballast
