#pragma once

#include <cstdint>
#include <string>
#include <vector>

// Test accuracies, as fractions.
struct Scores {
  double plain = 0;
  double six_views = 0;
  std::vector<double> by_class;
};

// Everything that the program prints or writes.
class Report {
 public:
  struct Job {
    std::string dataset;
    std::vector<std::string> classes;
    std::string device;
    std::string preset;
    int64_t batch;
    int64_t steps;
    int ranks;
  };

  explicit Report(Job job);

  // Redraws the bar, if the output is a terminal.
  void progress(int64_t done, int64_t total);
  void epoch(int64_t number, int64_t step, double loss, double accuracy);
  void run(uint64_t seed, double seconds, const Scores& scores);
  // Prints the means over the runs.
  void summary() const;
  void write_json(const std::string& path) const;

 private:
  struct Run {
    uint64_t seed;
    double seconds;
    Scores scores;
  };

  Job job_;
  bool terminal_;
  std::vector<Run> runs_;
};
