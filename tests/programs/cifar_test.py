"""ballast-cifar, from its command line. Runs on each device."""

import os
import pty
import re
import signal
import subprocess

from harness import BUILD, DEVICE, ProgramTest, main, read_tensors, write_stripes


class Cifar(ProgramTest):
    def command(self, *flags):
        write_stripes(self.folder / "data")
        return ["ballast-cifar", "--device", DEVICE, "--dataset", "fashion-mnist", "--data", "data/", *flags]

    def test_learns_and_reports(self):
        flags = ["--preset", "small", "--steps", 40, "--batch", 32, "--json", "out.json"]
        out = self.succeeds(*self.command(*flags, "--runs", 2, "--seed", 5)).stdout
        self.assertRegex(out, r"epoch +5 .*loss .*accuracy")
        self.assertRegex(out, r"sneaker +\d+\.\d\d%")
        self.assertNotIn("\r", out)
        result = self.read_json("out.json")
        self.assertEqual((result["version"], result["dataset"]), (1, "Fashion-MNIST"))
        self.assertEqual([run["seed"] for run in result["runs"]], [5, 6])
        for run in result["runs"]:
            self.assertGreater(min(run["accuracy"], run["accuracy_tta"]), 60)
            self.assertGreater(run["seconds"], 0)

        # A run depends on its seed alone, not on the runs before it.
        alone = self.succeeds(*self.command(*flags, "--seed", 6)).stdout
        epochs = [[line for line in text.splitlines() if line.startswith("epoch")] for text in (out, alone)]
        self.assertEqual(epochs[0][5:], epochs[1])
        self.assertNotEqual(epochs[0][:5], epochs[1])

    def test_u22_ctrl_c_saves_and_a_new_process_ends_with_the_same_bits(self):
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
        whole, resumed = (read_tensors(self.folder / name) for name in ("whole", "resumed"))
        self.assertEqual([name for name in whole if whole[name] != resumed[name]], ["microseconds.value"])
        self.refuses("fixed.batch", *resume, "--batch", 16)
        self.refuses("seed 3", *resume, "--seed", 4)

    def test_resnet20_learns_with_each_kind_of_layer(self):
        for layers in ("relu", "prelu", "inplace-abn"):
            flags = ["--model", "resnet20", "--layers", layers, "--steps", 32, "--batch", 16, "--save", "saved"]
            losses = re.findall(r"loss (\S+)", self.succeeds(*self.command(*flags)).stdout)
            self.assertLess(float(losses[1]), 0.8 * float(losses[0]))
        self.assertIn("resnet20, 32 steps", self.succeeds(*self.command("--resume", "saved")).stdout)
        self.refuses("--model resnet20", "ballast-cifar", "--layers", "prelu")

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
