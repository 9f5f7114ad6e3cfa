"""Prints a report as JSON, and exits with 1 if a promise was broken."""

import argparse
import asyncio
import json
import signal
import sys
import tempfile
from pathlib import Path

from bench.chaos.run import Run, holds

parser = argparse.ArgumentParser(prog="python -m bench.chaos", description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--calls", type=int, default=5000)
parser.add_argument("--database", choices=("sqlite", "postgres"), default="sqlite")
parser.add_argument("--clients", choices=("keyed", "stock"), default="keyed")
parser.add_argument("--broken", action="store_true", help="break the claim on purpose")
parser.add_argument("--keep", type=Path, metavar="NEW_FOLDER", help="for the logs and data")
options = parser.parse_args()
if options.calls < 1:
    parser.error("--calls must be at least 1")
if options.keep and options.keep.exists():
    parser.error(f"{options.keep} exists: name a new folder")

# So that SIGTERM, like Ctrl-C, stops the servers and the chain.
signal.signal(signal.SIGTERM, signal.default_int_handler)
with tempfile.TemporaryDirectory(prefix="tollbox-chaos-") as scratch:
    report = asyncio.run(Run(options, (options.keep or Path(scratch)).absolute()).report())
print(json.dumps(report, indent=2))
sys.exit(not holds(report, options.clients))
