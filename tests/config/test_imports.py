import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "headrace.yaml"


def test_a_server_and_its_config_import_no_library_that_would_swell_its_idle_memory():
    code = f"""
import pathlib, sys, headrace.cli.process, headrace.config.loading
headrace.config.loading.load(pathlib.Path({str(EXAMPLE)!r}), {{}})
print(*{{"chardet", "pyarrow", "shapely", "psycopg"}}.intersection(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.split() == []
