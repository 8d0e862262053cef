"""Runs a batch through injected faults, and checks that nothing was lost.

On Docker it needs root and dockerd. On Apptainer: CONFUCIUS_ENGINE=apptainer unshare -Urm python -m tests.soak
"""

import argparse
import os
import shutil
import signal
import sys
import time
from contextlib import suppress

from tests.soak.script import PARTS
from tests.soak.soak import Soak
from tests.support import images

parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
parser.add_argument("--size", type=int, default=1000, help="how many rollouts")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--workers", type=int, default=6)
parser.add_argument("--pool", action="store_true", help="through a Pool, which is also paused and cancelled")
parser.add_argument(
    "--program", action="store_true", help="with another agent's program in the place of ours"
)
options = parser.parse_args()
if options.size < len(PARTS) or options.workers < 1:
    parser.error(f"Give a --size of {len(PARTS)} or more, and at least one worker.")
if os.geteuid() or not shutil.which("dockerd" if images.on_docker() else "apptainer"):
    parser.error("It mounts two tmpfs. Run it as root with dockerd installed, or see --help for Apptainer.")

signal.signal(signal.SIGTERM, signal.default_int_handler)
began = time.monotonic()
with Soak(options.size, options.seed, options.workers, options.pool, options.program) as soak:
    print(f"Working in {soak.folder}", flush=True)
    with suppress(KeyboardInterrupt):
        soak.run()
    ones = sum(PARTS[play.part].reward for play in soak.plays.values())
    print(f"\n{len(soak.plays)} rollouts, of which {ones} deserve a 1; seed {options.seed}")
    print(f"{time.monotonic() - began:.0f} s; launches by exit status: {dict(soak.launcher.exits)}")
    for name, count in soak.landed().items():
        print(f"{count:6}  {name}")
    if problems := soak.problems():
        print(*(f"PROBLEM: {problem}" for problem in problems), sep="\n")
        sys.exit(f"The run and the logs are kept in {soak.keep()}.")
print("Nothing was lost.")
