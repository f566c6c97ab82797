"""The share of a batch's processor time that holds the interpreter's lock. It bounds the gain from more cores.

`python benchmarks/lock.py [ROW ...]` repeats rows of the speed table while py-spy samples whether a thread holds it.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rows import ROWS
from timing import machine, table_header, table_row

BATCHES = ["lines", "cube", "regressions", "descents", "ransacs", "ransacs-auto", "hubers", "theils", "yorks", "groups"]
SECONDS, SAMPLES_PER_SECOND = 6, 500


def inside(name: str) -> None:
    work = ROWS[name].build().ours
    work()
    with tempfile.TemporaryDirectory() as folder:
        record = Path(folder) / "samples"
        options = ["--gil", "--nonblocking", "--format=raw", f"--rate={SAMPLES_PER_SECOND}", f"--duration={SECONDS}"]
        command = [Path(sys.executable).with_name("py-spy"), "record", *options, f"--pid={os.getpid()}", "-o", record]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as sampler:
            wall, processor = time.perf_counter(), time.process_time()
            while sampler.poll() is None:
                work()
            wall, processor = time.perf_counter() - wall, time.process_time() - processor
        held = sum(int(line.rsplit(" ", 1)[1]) for line in record.read_text().splitlines()) / SAMPLES_PER_SECOND
    table_row(name, ROWS[name].work, f"{held / SECONDS * wall / processor:.1%}", f"{held / SECONDS:.1%}")


def main(names: list[str]) -> None:
    if names[:1] == ["--inside"]:
        return inside(names[1])
    print(machine(), end="\n\n")
    table_header("Row", "Work", "Of processor time", "Of elapsed time")
    for name in names or BATCHES:
        subprocess.run([sys.executable, __file__, "--inside", name], check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
