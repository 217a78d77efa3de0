#pragma once

#include "command_line.h"
#include "training.h"

// The two commands of ballast-finetune, ballast-embed and ballast-segment, with the flags that all three
// have.

struct PredictFlags {
  std::string model;
  std::string images;
  std::string out;
  std::string device = "auto";
};

inline CLI::App& add_train_command(CLI::App& app, TrainFlags& flags, const std::string& data_help) {
  app.require_subcommand(1);
  CLI::App& train = *app.add_subcommand("train", "Train a model, and save it");
  add_path(train, "data", flags.data, data_help)->required();
  add_path(train, "model", flags.model, "The safetensors file to write")->required();
  add_path(train, "--test", flags.test,
           "A second such folder to score on (default: every tenth image of the first)");
  add_path(train, "--metrics", flags.metrics, "Write the curves to PATH.csv and PATH.svg");
  auto* checkpoint =
      add_path(train, "--checkpoint", flags.checkpoint, "Save the whole run here after each epoch");
  train.add_flag("--resume", flags.resume, "Go on from that checkpoint")->needs(checkpoint);
  add_device(train, flags.device);
  train
      .add_option("--precision", flags.precision,
                  "Of the activations; auto is bfloat16 on a GPU, otherwise float32")
      ->check(CLI::IsMember({"auto", "float32", "bfloat16", "float16"}));
  train.add_option("--size", flags.size, "Images are resized to this many pixels a side")
      ->check(between(8, kLargestSize));
  train.add_option("--epochs", flags.epochs, "Passes over the data")->check(between(1, 100000));
  train.add_option("--batch", flags.batch, "Images per step")->check(between(2, 1 << 20));
  train.add_option("--lr", flags.lr, "AdamW's highest rate");
  train.add_option("--seed", flags.seed, "Of the initial weights, the order and the augmentation")
      ->check(between(0, INT32_MAX));
  train.add_option("--workers", flags.workers, "Threads that read images; 0 for one per core")
      ->check(between(0, 256));
  return train;
}

inline CLI::App& add_predict_command(CLI::App& app, PredictFlags& flags, const std::string& help) {
  CLI::App& predict = *app.add_subcommand("predict", help);
  add_path(predict, "model", flags.model, "A file that train wrote")->required();
  add_path(predict, "images", flags.images, "A JPEG or PNG file, or a folder of them")->required();
  add_device(predict, flags.device);
  return predict;
}
