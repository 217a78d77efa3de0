"""ballast-bench's command line and columns. Its times are not judged."""

import csv

from harness import ProgramTest, main


class Bench(ProgramTest):
    def test_writes_the_rows_that_it_prints(self):
        flags = ["--device", "cpu", "--filter", "prelu_channel,32x512x7x7", "--csv", "out.csv"]
        out = self.succeeds("ballast-bench", "layers", *flags).stdout
        self.assertEqual((self.folder / "out.csv").read_text(), out)
        header, row = csv.reader(out.splitlines())
        self.assertEqual(header, ["op", "shape", "dtype", "layout", "us", "floor_us"])
        self.assertEqual(row[:4], ["prelu_channel", "32x512x7x7", "f32", "nchw"])

    def test_refusals(self):
        self.refuses("subcommand", "ballast-bench")
        self.refuses("cannot write", "ballast-bench", "layers", "--csv", "nowhere/out.csv")


main()
