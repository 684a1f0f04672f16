"""A small file system that only one test's server can see, so that filling it harms nothing else."""

import contextlib
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.support.server import wait_until

MIB = 1 << 20


class SmallDisk:
    def __init__(self, holder, folder):
        self.folder = Path(f"/proc/{holder}/root") / folder.relative_to("/")  # as the test reaches it
        self._holder = holder
        self._mount_point = folder

    def launcher(self):
        entry = ["--user", "--mount", "--preserve-credentials", f"--wd={self._mount_point.parent}"]
        return ["nsenter", f"--target={self._holder}", *entry]

    def run_python(self, code, *arguments):
        """A program that sees the disk as the server does."""
        command = [*self.launcher(), sys.executable, "-c", code, *arguments]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def free_mib(self):
        return shutil.disk_usage(self.folder).free / MIB

    def take_up(self, mib):
        """Another program's file."""
        (self.folder / "other").write_bytes(bytes(int(mib * MIB)))

    @contextlib.contextmanager
    def kept_full(self):
        """Another program takes all the space, and whatever comes free."""
        path, is_over = self.folder / "runaway", threading.Event()

        def write():
            with path.open("wb", buffering=0) as file:
                while not is_over.wait(0.002):
                    with contextlib.suppress(OSError):
                        file.write(bytes(4 * MIB))

        writer = threading.Thread(target=write)
        writer.start()
        try:
            wait_until(lambda: not self.free_mib())
            yield
        finally:
            is_over.set()
            writer.join()
            path.unlink()

    def give_back(self):
        (self.folder / "other").unlink()


@contextlib.contextmanager
def small_disk(folder, mib):
    """Mounted on `folder`, in a mount namespace of its own."""
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("it needs unshare and nsenter")
    folder.mkdir(exist_ok=True)
    script = f'mount -t tmpfs -o size={mib}m,mode=700 tmpfs "$0" && echo mounted && exec cat'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder], **pipes
    ) as holder:
        if holder.stdout.readline() != b"mounted\n":
            pytest.skip("this machine allows no mount namespace")
        yield SmallDisk(holder.pid, folder)
