"""find_lines on made scans, a real laser log and a photograph."""

import numpy as np
import pytest
import skimage
from numpy.testing import assert_allclose, assert_array_equal

import jaxfit as jf

pytestmark = pytest.mark.xdist_group("lines")


def rooms(rng, count=32, n=720):
    """Scans of a 10 by 6 room from inside it, with 10% clutter."""
    angles = np.linspace(0, 2 * np.pi, n, endpoint=False) + 0.01
    beams, sensors = np.stack([np.cos(angles), np.sin(angles)], -1), rng.uniform(0.25, 0.75, (count, 1, 2)) * [10, 6]
    ranges = (np.where(beams > 0, [10, 6] - sensors, -sensors) / beams).min(axis=-1, keepdims=True)
    points = sensors + beams * ranges + rng.normal(0, 0.02, (count, n, 2))
    return np.where(rng.random((count, n, 1)) < 0.1, rng.random((count, n, 2)) * [10, 6], points)


class TestMadeScans:
    @pytest.mark.parametrize("threshold", [None, 0.06])
    def test_four_walls_on_a_map(self, rng, threshold):
        corner = np.array([5e5, 5e6])
        scans = rooms(rng) + corner
        scans[:, 5], scans[:, 400, 0] = np.nan, np.inf
        found = jf.find_lines(scans, threshold)
        assert (found.count == 4).all() and (found.labels[:, [5, 400]] == -1).all()
        assert np.isnan(found.point[:, 4:]).all()
        middles = (found.start + found.end)[:, :4] / 2 - corner
        for wall in ([5, 0], [5, 6], [0, 3], [10, 3]):
            assert np.linalg.norm(middles - wall, axis=-1).min(axis=1).max() < 0.3
        assert np.abs(found.direction[:, :4]).max(axis=-1).min() > 0.9999
        assert 0.86 < (found.labels >= 0).mean() < 0.92

    @pytest.mark.parametrize("threshold", [None, 0.06])
    def test_noise_has_no_lines(self, rng, threshold):
        assert (jf.find_lines(rng.uniform(0, 10, (96, 720, 2)), threshold).count == 0).mean() >= 0.95

    def test_a_doorway_splits_a_wall_in_space(self, rng):
        t = np.r_[np.linspace(0, 3, 60), np.linspace(5, 7, 40)]
        points = np.r_[np.outer(t, [0, 0.6, 0.8]) + rng.normal(0, 0.01, (100, 3)), rng.uniform(-3, 7, (20, 3))]
        found = jf.find_lines(points)
        assert found.count == 2 and list(np.bincount(found.labels + 1)) == [20, 60, 40]
        assert str(found).startswith("Lines(count=2)") and str(found).endswith("40 points")
        assert_allclose([found.start[1], found.end[1]], [[0, 3, 4], [0, 4.2, 5.6]], atol=0.03)

    def test_a_sparse_wall_beyond_a_doorway(self, rng):
        angles = np.radians(np.linspace(-135, 135, 720))
        beams = np.c_[np.cos(angles), np.sin(angles)]
        ranges = np.minimum(1 / np.abs(beams[:, 1]), np.where(beams[:, 0] > 0, 20 / beams[:, 0], np.inf))
        scans = beams * (ranges + rng.normal(0, 0.01, (96, 720)))[..., None]
        scans[(scans[..., 1] > 0) & (scans[..., 0] > 4) & (scans[..., 0] < 5)] = np.nan
        assert (jf.find_lines(scans, 0.06).count == 4).mean() > 0.95

    def test_wrong_shape(self):
        with pytest.raises(ValueError, match="transpose"):
            jf.find_lines(np.zeros((2, 50)))


def wall(rng, start, end, n, noise=0.005):
    return np.linspace(start, end, n) + rng.normal(0, noise, (n, 2))


def find(*parts, threshold=None):
    """Filled up to one length, so that all share a kernel."""
    points = np.vstack(parts)
    return jf.find_lines(np.pad(points, ((0, 1024 - len(points)), (0, 0)), constant_values=np.nan), threshold)


class TestWhatIsOneSegment:
    @pytest.mark.parametrize("threshold", [None, 0.03])
    def test_not_two_posts(self, rng, threshold):
        posts = (rng.normal(place, 0.01, (15, 2)) for place in [(0, 2), (2, 1)])
        assert find(wall(rng, (0, -1), (1, -1.5), 50), *posts, threshold=threshold).count == 1

    def test_not_a_stepped_wall(self, rng):
        found = find(*(wall(rng, (i, 0.15 * (i % 2)), (i + 0.95, 0.15 * (i % 2)), 60) for i in range(5)))
        assert found.count == 5 and np.nanmax(found.threshold) < 0.03

    @pytest.mark.parametrize("threshold", [None, 0.03])
    def test_a_short_wall_between_two_corners(self, rng, threshold):
        corners = [(-2, 0), (0, 0), (0, 0.5), (2, 0.5)]
        walls = (wall(rng, a, b, n) for a, b, n in zip(corners, corners[1:], [80, 18, 80], strict=False))
        assert find(*walls, threshold=threshold).count == 3

    def test_walls_keep_their_own_noise(self, rng):
        found = find(wall(rng, (0, 0), (8, 1), 300, 0.01), wall(rng, (0, 8), (6, 4), 150, 0.1))
        assert found.count == 2
        assert_allclose(found.threshold[:2], [0.033, 0.33], rtol=0.2)

    def test_a_line_whose_points_are_closer_than_its_noise(self, rng):
        found = find(wall(rng, (0, 0), (8, 1), 1000, 0.1))
        assert found.count == 1 and (found.labels[:1000] == 0).mean() > 0.98

    def test_a_point_repeated_counts_once(self, rng):
        points = np.r_[wall(rng, (1, 1), (9, 2), 60, 0.02), rng.uniform(0, 10, (100, 2))]
        found = find(points.repeat(4, axis=0), np.zeros((300, 2)))
        assert found.count == 1 and (found.labels[:240] == 0).mean() > 0.95

    def test_a_gap_equals_a_deletion(self, rng):
        points = rooms(rng, 1)[0]
        gaps = rng.random(len(points)) < 0.2
        assert_array_equal(
            find(np.where(gaps[:, None], np.nan, points)).labels[:720][~gaps],
            find(points[~gaps]).labels[: (~gaps).sum()],
        )

    def test_random_pixels_hold_none(self, rng):
        assert sum(find(rng.integers(0, 64, (400, 2)).astype(float)).count for _ in range(20)) <= 1


def test_edges_of_a_photograph():
    found = jf.find_lines(np.argwhere(skimage.feature.canny(skimage.data.camera(), sigma=3)))
    assert found.count >= 16 and np.nanmax(found.threshold) < 4
    assert (np.linalg.norm(found.end - found.start, axis=1) > 140).sum() >= 4  # the legs of the tripod


@pytest.mark.parametrize("threshold", [None, 0.04])
def test_a_real_laser_log(laser_log, threshold):
    found = jf.find_lines(laser_log, threshold)
    fat, hollow = [], []
    for points, labels, count, directions in zip(laser_log, found.labels, found.count, found.direction, strict=True):
        for number, (dx, dy) in enumerate(directions[:count]):
            along = np.sort(points[labels == number] @ [dx, dy])
            fat.append(np.std(points[labels == number] @ [dy, -dx]) > 0.05)
            hollow.append(np.diff(along).max() > 0.6 * np.ptp(along))
    assert np.mean(fat) <= 0.01 and np.mean(hollow) <= 0.005

    # Any 16 successive beams that are half a metre long, evenly spaced and straight lie on a wall.
    runs = np.lib.stride_tricks.sliding_window_view(laser_log, 16, axis=1).swapaxes(-1, -2)
    chords = runs[..., -1:, :] - runs[..., :1, :]
    lengths, offsets = np.linalg.norm(chords, axis=-1), runs - runs[..., :1, :]
    bends = np.abs(offsets[..., 0] * chords[..., 1] - offsets[..., 1] * chords[..., 0]) / lengths
    steps = np.linalg.norm(np.diff(runs, axis=-2), axis=-1)
    walls = (lengths[..., 0] > 0.5) & (bends.max(axis=-1) < 0.03) & (steps.max(axis=-1) < 0.3)
    labelled = np.lib.stride_tricks.sliding_window_view(found.labels >= 0, 16, axis=1).mean(axis=-1)
    assert walls.sum() > 5000 and (labelled[walls] < 0.5).mean() <= 0.01
