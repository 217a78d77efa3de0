"""ballast-cifar, from its command line. Runs on each device."""

import os
import pty
import random
import signal
import struct
import subprocess
import time
import zlib

from harness import (
    BUILD,
    DEVICE,
    ProgramTest,
    logged_scalars,
    losses_in,
    main,
    read_safetensors,
    read_tensors,
    write_safetensors,
    write_stripes,
)


def edit_checkpoint(path, starts):
    """Overwrites the first bytes of some tensors, and mends the checksum as docs/file-formats.md describes it."""
    (header, data), crc = read_safetensors(path), 0
    types = {"F32": "float32", "F64": "float64", "I64": "int64", "I32": "int32"}
    for name, entry in sorted(header.items()):
        if name != "__metadata__":
            first, last = entry["data_offsets"]
            data[first : first + len(starts.get(name, b""))] = starts.get(name, b"")
            crc = zlib.crc32(f"{name} {types[entry['dtype']]} {entry['shape']}".encode() + data[first:last], crc)
    header["__metadata__"]["ballast.crc32"] = str(zlib.crc32(header["__metadata__"]["ballast.plans"].encode(), crc))
    write_safetensors(path, header, data)


class Cifar(ProgramTest):
    def command(self, *flags):
        write_stripes(self.folder / "data")
        return ["ballast-cifar", "--device", DEVICE, "--dataset", "fashion-mnist", "--data", "data/", *flags]

    def assert_same_run(self, *checkpoints):
        first, second = (read_tensors(self.folder / name) for name in checkpoints)
        self.assertEqual([name for name in first if first[name] != second[name]], ["microseconds.value"])

    def test_learns_and_reports(self):
        flags = ["--preset", "small", "--steps", 80, "--batch", 32, "--json", "out.json"]
        board = ["--tensorboard", "board"] if self.built_with("protobuf") else []
        out = self.succeeds(*self.command(*flags, *board, "--runs", 2, "--seed", 5)).stdout
        self.assertRegex(out, r"epoch +10 .*loss .*accuracy")
        self.assertRegex(out, r"sneaker +\d+\.\d\d%")
        self.assertNotIn("\r", out)
        result = self.read_json("out.json")
        self.assertEqual((result["version"], result["dataset"]), (1, "Fashion-MNIST"))
        self.assertEqual([run["seed"] for run in result["runs"]], [5, 6])
        for run in result["runs"]:
            self.assertGreater(min(run["accuracy"], run["accuracy_tta"]), 90)
            self.assertGreater(run["seconds"], 0)
        if board:
            events = self.folder / "board" / "seed-6"
            self.assert_close(logged_scalars(events, "loss"), losses_in(out)[10:], 1e-4)
            self.assert_close(logged_scalars(events, "test accuracy"), [result["runs"][1]["accuracy"]], 1e-3)

        # A run depends on its seed alone, not on the runs before it.
        alone = self.succeeds(*self.command(*flags, "--seed", 6)).stdout
        epochs = [[line for line in text.splitlines() if line.startswith("epoch")] for text in (out, alone)]
        self.assertEqual(epochs[0][10:], epochs[1])
        self.assertNotEqual(epochs[0][:10], epochs[1])

    def test_ctrl_c_saves_and_a_new_process_ends_with_the_same_bits(self):
        steps = 44 if DEVICE == "cpu" else 4000  # long enough to interrupt
        command = self.command("--preset", "small", "--steps", steps, "--batch", 32, "--seed", 3)
        self.succeeds(*command, "--save", "whole")
        with self.start(*command) as process:
            next(line for line in process.stdout if line.startswith("epoch"))
            process.send_signal(signal.SIGINT)
            self.assertIn("--resume ballast-cifar.safetensors", process.stdout.read())
            self.assertEqual(process.wait(), 130)
        self.assertLess(read_tensors(self.folder / "ballast-cifar.safetensors")["step.value"], [steps])

        resume = self.command("--resume", "ballast-cifar.safetensors")
        self.assertIn("seed 3", self.succeeds(*resume, "--save", "resumed").stdout)
        self.assert_same_run("whole", "resumed")
        self.refuses("fixed.batch", *resume, "--batch", 16)
        self.refuses("seed 3", *resume, "--seed", 4)

    def test_kill_9_around_saving_never_costs_the_checkpoint(self):
        rng = random.Random(1)
        kills = 100 if os.environ.get("BALLAST_LONG_TESTS") else 8
        steps = (4 if DEVICE == "cpu" else 30) * kills
        command = self.command("--preset", "small", "--steps", steps, "--batch", 2, "--save")
        self.succeeds(*command, "whole")
        saved = self.folder / "killed"
        for kill in range(kills):
            before = saved.stat().st_mtime_ns if kill else None
            with self.start(*command, saved, "--save-every", 1, *(["--resume", saved] if kill else [])) as process:
                while process.poll() is None and (not saved.exists() or saved.stat().st_mtime_ns == before):
                    time.sleep(0.001)
                time.sleep(rng.uniform(0, 0.02))
                process.kill()
                self.assertIn(process.wait(), (0, -signal.SIGKILL), process.stderr.read())
        self.succeeds(*command, "resumed", "--resume", saved)
        self.assert_same_run("whole", "resumed")

    def test_a_loss_that_turns_nan_stops_the_run_and_spares_the_checkpoint(self):
        command = self.command("--preset", "small", "--steps", 9, "--batch", 8, "--save", "saved")
        self.succeeds(*command)
        edit_checkpoint(self.folder / "saved", {"step.value": struct.pack("<q", 3), "model.head.weight": b"\xff" * 4})
        before = (self.folder / "saved").read_bytes()
        self.refuses("the loss is not finite in step 4", *command, "--resume", "saved")
        self.refuses("linear: expected a finite", *command, "--resume", "saved", BALLAST_DETECT_ANOMALY=1)
        self.assertEqual((self.folder / "saved").read_bytes(), before)

    def test_resnet20_learns_with_each_kind_of_layer(self):
        for layers in ("relu", "prelu", "inplace-abn"):
            flags = ["--model", "resnet20", "--layers", layers, "--steps", 96, "--batch", 16, "--save", "saved"]
            losses = losses_in(self.succeeds(*self.command(*flags)).stdout)
            self.assertLess(losses[-1], 0.8 * losses[0])
        self.assertIn("resnet20, 96 steps", self.succeeds(*self.command("--resume", "saved")).stdout)
        self.refuses("--model resnet20", "ballast-cifar", "--layers", "prelu")

    def test_loses_no_file(self):
        command = self.command("--preset", "small", "--steps", "02", "--batch", "010", "--save", "saved")
        self.assertIn("2 steps of 10 images", self.succeeds(*command).stdout)
        first = (self.folder / "saved").read_bytes()
        self.assertIn("now saved.1", self.succeeds(*command, "--seed", 1).stdout)
        self.assertEqual((self.folder / "saved.1").read_bytes(), first)
        self.refuses("would replace the checkpoint", *command, "--json", "./saved")
        self.refuses("would replace the checkpoint", *command, "--resume", "saved.1", "--json", "data/../saved.1")
        self.refuses("would replace the data", *command, "--json", "data/t10k-labels-idx1-ubyte")

    def test_draws_a_bar_on_a_terminal(self):
        ours, theirs = pty.openpty()
        name, *flags = self.command("--preset", "small", "--steps", "2", "--batch", "8")
        subprocess.run([BUILD / "bin" / name, *flags], cwd=self.folder, stdout=theirs, check=True)
        self.assertIn(b"####] step 2 of 2", os.read(ours, 4096))

    def test_refuses_bad_flags(self):
        self.refuses("--epochs", "ballast-cifar", "--epochs", 3)
        self.refuses("--steps", "ballast-cifar", "--steps", 0)
        self.refuses("--preset", "ballast-cifar", "--preset", "huge")
        self.refuses("cuda is not available", "ballast-cifar", "--device", "cuda", CUDA_VISIBLE_DEVICES="")
        self.refuses("a batch of 1 to 256", *self.command("--batch", 257))
        self.refuses("cannot write", *self.command("--batch", 8, "--json", "nowhere/out.json"))

    def test_refuses_bad_data(self):
        self.refuses("does not exist", "ballast-cifar", "--data", "nowhere")
        self.refuses("data_batch_1.bin", "ballast-cifar", "--data", ".")
        (self.folder / "data_batch_1.bin").write_bytes(bytes(5000))
        self.refuses("cut short", "ballast-cifar", "--data", ".")
        (self.folder / "data_batch_1.bin").write_bytes(b"x" * 30730000)
        self.refuses("expected labels 0 to 9", "ballast-cifar", "--data", ".")


main()
