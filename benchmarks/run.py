"""Runs Headrace beside its peers on this machine, and prints a Markdown table.

    python benchmarks/run.py [--rounds 5] [--seconds 3] [ROW ...]

It measures the Headrace that this Python imports; docs/performance.md says how to set that up.
"""

import argparse

import alarm_rows
import cliff_rows
import cluster_costs
import cluster_rows
import console_rows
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
import site_day
import source_rows
import stalls
import ten_times
import twin_rows
import wire_rows

RATES = [wire_rows, main_job_rows, route_rows, twin_rows, cluster_rows, cliff_rows, search_rows, history_rows]
RATES += [report_rows, line_protocol_rows, alarm_rows, derived_rows, release_rows]
OTHERS = [footprint, latency, stalls, growth, cluster_rows, search_rows, history_rows, report_rows]
OTHERS += [source_rows, alarm_rows, ten_times, cliff_rows, console_rows, cluster_costs, site_day]
ROWS = {name: row for module in RATES for name, row in module.ROWS.items()}
FIGURES = {name: figure for module in OTHERS for name, figure in module.FIGURES.items()}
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
