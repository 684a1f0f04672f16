"""Coverage-guided fuzzing: `python -m tests.fuzz.run FOLDER SECONDS [TARGET...]`. It needs atheris.

FOLDER keeps the corpus, and one input for each distinct failure. A failure does not end the run.
"""

import logging
import multiprocessing
import sys
import traceback
from pathlib import Path

import atheris

# Instrumenting is slow, so it is done once, and only for what the chosen targets reach.
INSTRUMENTED = {
    "mqtt": ["wires.mqtt", "broker"],
    "amqp": ["wires.amqp", "broker"],
    "stomp": ["wires.stomp", "wires.header_text", "broker"],
    "http": ["wires.http"],
    "http_session": ["wires.http"],
    "q": ["twins.query"],
    "key_paths": ["routes.items.paths"],
    "rhai": ["routes.scripts"],
    "recordings": ["cli.recordings"],
    "envelopes": ["routes.edgecommons.protobuf", "routes.formats"],
    "line_protocol": ["routes.formats"],
    "senml": ["routes.formats"],
    "opcua_json": ["routes.formats"],
    "cbor": ["routes.formats"],
    "readings": ["routes.formats", "routes.targets"],
}


def fuzz(name, target, seeds, folder, seconds):
    corpus = folder / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)

    def attempt(data):
        try:
            target(data)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            finding = folder / f"finding-{name}-{Path(place.filename).stem}-{place.lineno}"
            if not finding.exists():
                finding.write_bytes(data)
                traceback.print_exc()

    logging.disable()
    limits = [f"-max_total_time={seconds}", "-timeout=120", "-max_len=2048"]
    atheris.Setup([name, str(corpus), *limits, f"-artifact_prefix={folder}/finding-{name}-"], attempt)
    atheris.Fuzz()


def main(folder, seconds, *names):
    names = names or INSTRUMENTED
    wanted = tuple(f"headrace.{part}" for name in names for part in INSTRUMENTED[name])
    source = Path(__file__).parents[2] / "src"
    modules = (".".join(path.relative_to(source).with_suffix("").parts) for path in source.rglob("*.py"))
    others = [each for each in modules if not each.startswith(wanted)]
    with atheris.instrument_imports(include=["headrace"], exclude=others):
        from tests.fuzz.targets import TARGETS
    for name in names:
        print(f"== {name}", flush=True)
        arguments = (name, *TARGETS[name], Path(folder), seconds)
        child = multiprocessing.get_context("fork").Process(target=fuzz, args=arguments)
        child.start()
        child.join()
    sys.exit("\n".join(map(str, Path(folder).glob("finding-*"))) or 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
