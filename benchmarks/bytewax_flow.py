"""The flow of route_rows.py in Bytewax, with one worker and no recovery store.

Reads a record from each line of its input, and then runs the flow from memory in large batches. Prints the
seconds that this took, and a device and a window on each line. Its argument names the operator that folds.
"""

import math
import sys
import time
from datetime import UTC, datetime, timedelta

import bytewax.operators as op
import bytewax.operators.windowing as windowing
import msgspec
from bytewax.dataflow import Dataflow
from bytewax.testing import TestingSink, TestingSource, run_main

WINDOW_S = 10
BATCH = 10_000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

decode = msgspec.json.Decoder().decode


def good_samples(payloads):
    keyed = []
    for payload in payloads:
        message = decode(payload)
        body = message["body"]
        if all(sample["quality"] == "GOOD" for sample in body["samples"]):
            key = f"{message['identity']['hier'][-1]['value']}/{body['signal']['id']}"
            for sample in body["samples"]:
                keyed.append((key, (datetime.fromisoformat(sample["sourceTs"]), sample["value"])))
    return keyed


def empty():
    return 0.0, -math.inf, 0


def folded(fold, sample):
    return fold[0] + sample[1], max(fold[1], sample[1]), fold[2] + 1


def merged(one, other):
    return one[0] + other[0], max(one[1], other[1]), one[2] + other[2]


def fold_window(samples):
    """Its own windows, with the system's clock stopped so that no sample can be late."""
    clock = windowing.EventClock(
        lambda sample: sample[0], timedelta(0), now_getter=lambda: EPOCH, to_system_utc=lambda _: None
    )
    windower = windowing.TumblingWindower(timedelta(seconds=WINDOW_S), EPOCH)
    return windowing.fold_window("fold", samples, clock, windower, empty, folded, merged, ordered=False).down


class OneWindow(op.StatefulBatchLogic):
    """Less than a real window: it needs its samples in order, and never closes on silence."""

    def __init__(self, state):
        self.number, self.fold = state or (None, None)

    def on_batch(self, samples):
        closed = []
        for sample in samples:
            number = int(sample[0].timestamp()) // WINDOW_S
            if number != self.number:
                if self.fold:
                    closed.append((self.number, self.fold))
                self.number, self.fold = number, empty()
            self.fold = folded(self.fold, sample)
        return closed, self.RETAIN

    def snapshot(self):
        return self.number, self.fold


def stateful_batch(samples):
    return op.stateful_batch("fold", samples, OneWindow)


def encoded(windows):
    lines = []
    for key, (number, (total, most, count)) in windows:
        device, signal = key.split("/")
        results = {"avg": total / count, "max": most, "count": count}
        body = {"signal": {"id": signal}, "agg": results, "window": {"startMs": number * WINDOW_S * 1000}}
        lines.append((device, msgspec.json.encode({"body": body})))
    return lines


def main(operator):
    outputs, flow = [], Dataflow("route")
    payloads = op.input("in", flow, TestingSource(sys.stdin.buffer.read().splitlines(), BATCH))
    fold = {"fold_window": fold_window, "stateful_batch": stateful_batch}[operator]
    windows = fold(op.flat_map_batch("filter", payloads, good_samples))
    op.output("out", op.flat_map_batch("encode", windows, encoded), TestingSink(outputs))
    began = time.perf_counter()
    run_main(flow)
    print(time.perf_counter() - began)
    for device, payload in outputs:
        print(device, payload.decode())


if __name__ == "__main__":
    main(sys.argv[1])
