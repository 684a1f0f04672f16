"""Runs Headrace from this checkout, with nothing set up but Python 3.11 or later.

    python3 run.py demo     any headrace command, uncompiled
    python3 run.py test     the tests; further arguments go to pytest, and `-m long` runs the long ones

It keeps a virtual environment in .venv, and installs again when pyproject.toml changes.
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = str(VENV / "bin" / "python")


def install(extras):
    stamp = VENV / f"installed{extras}"
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == digest:
        return
    print(f"Installing into {VENV} (once) ...", file=sys.stderr, flush=True)
    if not (VENV / "bin" / "pip").exists() and subprocess.call([sys.executable, "-m", "venv", str(VENV)]):
        sys.exit("Python cannot make a virtual environment. On Debian or Ubuntu, install python3-venv.")
    pip = [PYTHON, "-m", "pip", "--quiet", "--disable-pip-version-check", "install"]
    if subprocess.call([*pip, "--editable", f"{ROOT}{extras}"]):
        sys.exit("Installing failed; pip's message is above.")
    stamp.write_text(digest)


def main(arguments):
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"Headrace needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    if arguments[:1] == ["test"]:
        install("[test]")
        os.chdir(ROOT)
        defaults = ["-n", "auto", "--dist", "loadfile", "-m", "not long"]
        os.execv(PYTHON, [PYTHON, "-m", "pytest", *defaults, *arguments[1:]])
    install("")
    os.execv(PYTHON, [PYTHON, "-m", "headrace", *arguments])


if __name__ == "__main__":
    main(sys.argv[1:])
