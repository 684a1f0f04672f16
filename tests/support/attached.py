"""`headrace processor` as a process, attached to a Mosquitto."""

import json
import re
import subprocess

from tests.support.server import HEADRACE, clean_environment, wait_until

_PLATFORM_VARIABLES = re.compile("KUBERNETES_|AWS_|SVCUID|POD_NAME|EDGECOMMONS_|CONFIG$")


def plain_environment():
    return {name: text for name, text in clean_environment().items() if not _PLATFORM_VARIABLES.match(name)}


def original(port, *routes, **blocks):
    """A config in the edgecommons processor's format."""
    messaging = {"local": {"type": "mqtt", "host": "127.0.0.1", "port": port}}
    return {"messaging": messaging, "component": {"instances": routes}, **blocks}


class Attached:
    def __init__(self, folder, *flags, env=None):
        self.folder = folder
        self._command = [*HEADRACE, "processor", "--bind", "127.0.0.1", *map(str, flags)]
        self._env = plain_environment() | (env or {})
        self._log = folder / "processor.log"

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.stop()
        assert "Traceback" not in self.log(), self.log()[-6000:]

    def start(self):
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                self._command, cwd=self.folder, env=self._env, stdout=log, stderr=log
            )
        try:
            self.wait_for_log(r"(?m)^Ready\.")
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self):
        self.process.terminate()
        try:
            code = self.process.wait(60)
        finally:
            self.kill()
        assert code == 0, self.log()[-4000:]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def log(self):
        return self._log.read_text(errors="replace")

    def wait_for_log(self, pattern):
        def found():
            assert self.process.poll() is None, f"the processor has stopped:\n{self.log()}"
            return re.search(pattern, self.log())

        return wait_until(found, 90, f"{pattern} in the log")

    def url(self, path):
        port = self.wait_for_log(rf"serving [^\n]*{path}[^\n]* on port (\d+)")[1]
        return f"http://127.0.0.1:{port}{path}"


def write(path, config):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("// as in the original's samples\n" + json.dumps(config, indent=2))
