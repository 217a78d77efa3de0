"""tools/train-cifar.sh, against a server on the loopback address."""

import hashlib
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from harness import BUILD, ROOT, ProgramTest, main, write_stripes


def make_archive():
    """It has the official layout, but its first file is short, so that the program stops on reading it."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        entry = tarfile.TarInfo("cifar-10-batches-bin/data_batch_1.bin")
        entry.size = 1234
        archive.addfile(entry, io.BytesIO(bytes(entry.size)))
    return buffer.getvalue()


ARCHIVE = make_archive()
READ_THE_ARCHIVE = 'cifar-10-batches-bin/data_batch_1.bin", got 1234'


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_response({"/moved": 302, "/missing": 404}.get(self.path, 200))
        self.send_header("Location", "/whole")
        self.send_header("Content-Length", str(len(ARCHIVE)))
        self.end_headers()
        self.wfile.write({"/cut": ARCHIVE[:20], "/other": ARCHIVE[::-1]}.get(self.path, ARCHIVE))

    def log_message(self, *arguments):
        pass


class TrainScript(ProgramTest):
    def setUp(self):
        super().setUp()
        self.server = HTTPServer(("127.0.0.1", 0), Handler)
        self.server.requests = 0
        threading.Thread(target=self.server.serve_forever).start()
        self.addCleanup(self.server.server_close)
        self.addCleanup(self.server.shutdown)

    def train(self, path, *flags):
        return self.execute(
            ROOT / "tools/train-cifar.sh",
            *("--device", "cpu", "--steps", 1, "--batch", 8, *flags),
            BALLAST_BUILD_DIR=BUILD,
            BALLAST_CACHE_DIR=self.folder / "cache",
            BALLAST_CIFAR_URL=f"http://127.0.0.1:{self.server.server_port}{path}",
            BALLAST_CIFAR_MD5=hashlib.md5(ARCHIVE).hexdigest(),
            BALLAST_FASHION_MNIST=write_stripes(self.folder / "fashion", 16, 10),
            no_proxy="127.0.0.1",
        )

    def assert_fell_back(self, result, reason):
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn(reason, result.stderr)
        self.assertIn("Fashion-MNIST instead", result.stderr)
        self.assertIn("Fashion-MNIST, seed 0: test accuracy", result.stdout)
        self.assertNotIn("CIFAR", result.stdout)
        self.assertEqual(list(self.folder.glob("cache/*")), [])

    def test_downloads_once(self):
        self.assertIn(READ_THE_ARCHIVE, self.train("/moved").stderr)
        self.assertIn(READ_THE_ARCHIVE, self.train("/whole").stderr)
        self.assertIn(READ_THE_ARCHIVE, self.train("/whole", "--offline").stderr)
        self.assertEqual(self.server.requests, 2)

    def test_falls_back(self):
        self.assert_fell_back(self.train("/whole", "--offline"), "--offline")
        self.assertEqual(self.server.requests, 0)
        self.assert_fell_back(self.train("/missing"), "404")
        self.assert_fell_back(self.train("/cut"), "could not be downloaded")
        self.assert_fell_back(self.train("/other", "--dataset", "cifar10"), "expected MD5")

    def test_never_falls_back_from_a_mistake(self):
        for flags in (["--data", "nowhere"], ["--data=nowhere", "--offline"], ["--nowhere"]):
            result = self.train("/whole", *flags)
            self.assertEqual((result.returncode, result.stdout, self.server.requests), (1, "", 0))
            self.assertIn("nowhere", result.stderr)


main()
