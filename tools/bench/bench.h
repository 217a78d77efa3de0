#pragma once

#include <ballast/ballast.h>

#include <functional>
#include <string>
#include <vector>

// Rows of CSV, printed as they come.
class Table {
 public:
  void row(const std::vector<std::string>& cells);
  const std::string& csv() const { return csv_; }

 private:
  std::string csv_;
};

std::string fixed(double value, int decimals = 1);

// Captures `step`, and returns the median microseconds of `repeats` replays, after a few to warm up.
double replay_us(ballast::Device device, const std::function<void()>& step, int repeats = 15);

struct Bench {
  ballast::Device device;
  std::string filter;  // only rows that hold this text
  std::string folder;  // of images, for the loader
  Table table;

  bool wants(const std::string& row) const { return row.find(filter) != std::string::npos; }
};

void bench_layers(Bench& bench);
void bench_random_layers(Bench& bench);
void bench_parts(Bench& bench);
void bench_loader(Bench& bench);
void bench_models(Bench& bench);
void bench_scale(Bench& bench);
