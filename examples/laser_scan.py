"""The walls of a room from one laser scan with clutter and lost beams."""

import numpy as np

import jaxfit as jf

rng = np.random.default_rng(0)
angles = np.linspace(0, 2 * np.pi, 720, endpoint=False) + 0.001
beams = np.column_stack([np.cos(angles), np.sin(angles)])
ranges = (np.where(beams > 0, [6, 2], [-4, -3]) / beams).min(axis=1) + rng.normal(0, 0.02, 720)
ranges *= np.where(rng.random(720) < 0.1, rng.random(720), 1)  # something in the way
ranges[rng.random(720) < 0.02] = np.inf  # no return
points = beams * ranges[:, None]

walls = jf.find_lines(points)
print(f"{walls.count} walls")
for i in range(walls.count):
    print(walls.start[i].round(2), "to", walls.end[i].round(2))
walls.plot(points).figure.savefig("laser_scan.png")
