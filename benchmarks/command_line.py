"""Time `jaxfit fit` against pandas and `scipy.stats.linregress` on one CSV, as whole processes."""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

KEYS = ("slope", "intercept", "slope_stderr")
PEER = """
import json, sys
import pandas
from scipy.stats import linregress
table = pandas.read_csv(sys.argv[1])
fit = linregress(table["x"], table["y"])
print(json.dumps([{"slope": fit.slope, "intercept": fit.intercept, "slope_stderr": fit.stderr}]))
"""


def write(path: Path, rows: int) -> None:
    generator = np.random.default_rng(0)
    x = generator.uniform(-2, 35, rows)
    pl.DataFrame({"x": x, "y": -3 * x - 10 + generator.normal(0, 20, rows)}).write_csv(path)


def timed(command: list[str]) -> tuple[float, dict[str, float]]:
    # These would hold NumPy below its best.
    environment = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    start = time.perf_counter()
    finished = subprocess.run(command, stdout=subprocess.PIPE, check=True, env=environment)
    return time.perf_counter() - start, json.loads(finished.stdout)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10**7)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, "points.csv"), options.rows)
        print(f"{options.rows:,} rows, {path.stat().st_size / 1e6:.0f} MB, best of {options.repeats}")
        ours, theirs = [], []
        for _ in range(options.repeats):  # in turns, so that a busy spell slows both
            seconds, answer = timed([sys.executable, "-m", "jaxfit", "fit", str(path), "--json"])
            ours.append(seconds)
            seconds, expected = timed([sys.executable, "-c", PEER, str(path)])
            theirs.append(seconds)
            if not all(math.isclose(answer[key], expected[key], rel_tol=1e-9) for key in KEYS):
                sys.exit(f"The answers differ: {answer} and {expected}")
    print(f"jaxfit fit           {min(ours):6.2f} s")
    print(f"pandas + linregress  {min(theirs):6.2f} s")
    print(f"ratio                {min(theirs) / min(ours):6.2f}x; the answers agree to 1e-9")


if __name__ == "__main__":
    main()
