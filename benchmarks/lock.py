"""The share of a batch's processor time that holds the interpreter's lock. It bounds the gain from more cores.

`python benchmarks/lock.py [ROW ...]` repeats rows of the speed table while py-spy samples whether a thread holds it.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rows import ROWS, fitted, gappy_cube, line
from timing import machine, table_header, table_row

import jaxfit as jf

BATCHES = ["lines", "cube", "regressions", "descents", "ransacs", "ransacs-auto", "hubers", "theils", "yorks", "groups"]
LARGER = {
    "lines-10": ("10⁶ lines of 100 points", lambda: fitted(*line(100, 10**6))),
    "cube-10": ("120 steps × 2 million pixels", lambda: fitted(*gappy_cube(2 * 10**6), axis=0)),
    "ransacs-10": ("100,000 sets of 200", lambda: fitted(*line(200, 10**5, 0.4), jf.Ransac(3.0))),
}
SECONDS, SAMPLES_PER_SECOND = 6, 500


def inside(name: str) -> None:
    title, build = LARGER.get(name) or (ROWS[name].work, lambda: ROWS[name].build().ours)
    work = build()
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
    table_row(name, title, f"{held / SECONDS * wall / processor:.1%}", f"{held / SECONDS:.1%}")


def main(names: list[str]) -> None:
    if names[:1] == ["--inside"]:
        return inside(names[1])
    print(machine(), end="\n\n")
    table_header("Row", "Work", "Of processor time", "Of elapsed time")
    for name in names or [*BATCHES, *LARGER]:
        subprocess.run([sys.executable, __file__, "--inside", name], check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
