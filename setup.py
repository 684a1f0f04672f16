"""Compiles the hot modules with mypyc when a wheel is built.

An editable install is never compiled, since a stale extension would hide edits. Where compiling fails,
the wheel is wholly pure. HEADRACE_COMPILE=0 skips compiling, and HEADRACE_COMPILE=1 insists on it.
"""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import setup
from setuptools.command.build_ext import build_ext

PACKAGE = Path("src/headrace")


def hot_modules() -> list[str]:
    lines = Path("compiled-modules.txt").read_text().splitlines()
    return [str(PACKAGE / line) for line in lines if line and not line.startswith("#")]


class BuildInParallel(build_ext):
    """mypyc makes one library of many C files, which setuptools would compile one by one."""

    def build_extensions(self) -> None:
        compile_files = self.compiler.compile

        def compile_side_by_side(sources: list[str], **options: object) -> list[str]:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                return list(pool.map(lambda source: compile_files([source], **options)[0], sources))

        self.compiler.compile = compile_side_by_side
        super().build_extensions()


def build_compiled() -> None:
    from mypyc.build import mypycify

    mypy_flags = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent"]
    extensions = mypycify(
        [*mypy_flags, *hot_modules()],
        opt_level="2",
        debug_level="0",
        multi_file=True,
        group_name="headrace_hot",
    )
    if sys.platform == "linux":
        for extension in extensions:
            extension.extra_compile_args.append("-fno-plt")  # most of what compiled code does is call Python
    setup(ext_modules=extensions, cmdclass={"build_ext": BuildInParallel})


def build_wheel(choice: str) -> None:
    for earlier in Path("build").glob("lib*"):  # or its extensions would end up in this wheel
        shutil.rmtree(earlier)
    if choice == "0":
        setup()
        return
    try:
        build_compiled()
    except (Exception, SystemExit) as error:
        if choice == "1":
            raise
        print(f"headrace: compiling failed, so this build is uncompiled: {error}", file=sys.stderr)
        build_wheel("0")


if "bdist_wheel" in sys.argv:
    build_wheel(os.environ.get("HEADRACE_COMPILE", ""))
else:
    setup()
