"""Runs Headrace beside its peers on this machine, and prints a Markdown table.

    python benchmarks/run.py [--rounds 5] [--seconds 3] [ROW ...]

It measures the Headrace that this Python imports; docs/performance.md says how to set that up.
"""

import argparse

import alarm_rows
import cliff_rows
import cluster_rows
import derived_rows
import footprint
import growth
import history_rows
import latency
import line_protocol_rows
import main_job_rows
import measuring
import release_rows
import report_rows
import route_rows
import search_rows
import servers
import source_rows
import stalls
import ten_times
import twin_rows
import wire_rows

ROWS = wire_rows.ROWS | main_job_rows.ROWS | route_rows.ROWS | twin_rows.ROWS | cluster_rows.ROWS
ROWS |= cliff_rows.ROWS
FIGURES = footprint.FIGURES | latency.FIGURES | stalls.FIGURES | growth.FIGURES | cluster_rows.FIGURES
ROWS |= search_rows.ROWS
FIGURES |= search_rows.FIGURES
ROWS |= history_rows.ROWS
FIGURES |= history_rows.FIGURES
ROWS |= report_rows.ROWS
FIGURES |= report_rows.FIGURES
ROWS |= line_protocol_rows.ROWS
FIGURES |= source_rows.FIGURES
ROWS |= alarm_rows.ROWS | derived_rows.ROWS
FIGURES |= alarm_rows.FIGURES
ROWS |= release_rows.ROWS
FIGURES |= ten_times.FIGURES
NAMES = [*ROWS, *FIGURES]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"by default all of: {', '.join(NAMES)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.rows) - set(NAMES):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    with servers.headrace() as server:
        print(f"{server.banner.splitlines()[0]}\n\n{measuring.HEADING}", flush=True)
    for name in options.rows or NAMES:
        if name in ROWS:
            ROWS[name].run(options.rounds, options.seconds)
        else:
            FIGURES[name](options.rounds)


if __name__ == "__main__":
    main()
