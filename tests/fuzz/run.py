"""Coverage-guided fuzzing: `python -m tests.fuzz.run TARGET FOLDER [SECONDS]`. It needs atheris.

FOLDER keeps the corpus, and one input for each distinct failure. A failure does not end the run.
"""

import logging
import sys
import traceback
from pathlib import Path

import atheris


def main(name, folder, seconds="300"):
    with atheris.instrument_imports(include=["headrace"]):
        from tests.fuzz.targets import TARGETS
    target, seeds = TARGETS[name]
    corpus = Path(folder, name)
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)

    def attempt(data):
        try:
            target(data)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            finding = Path(folder, f"finding-{name}-{Path(place.filename).stem}-{place.lineno}")
            if not finding.exists():
                finding.write_bytes(data)
                traceback.print_exc()

    logging.disable()
    flags = [f"-max_total_time={seconds}", "-timeout=120", "-max_len=2048", f"-artifact_prefix={folder}/"]
    atheris.Setup([sys.argv[0], str(corpus), *flags], attempt)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
