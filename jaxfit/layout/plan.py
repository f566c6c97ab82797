"""What to run and at which sizes, from the data's shape, the cost of a stage and the device.

A CPU wants blocks that fit its cache. An accelerator wants as much at once as it can hold, and no loops: a turn of one
takes 25 µs there, however little it does.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxfit.contract import Cost, Form, Method, Refinement, Stage
from jaxfit.layout.devices import Device
from jaxfit.numerics.sums import BLOCKS
from jaxfit.numerics.tuning import Tuning

CACHE_FLOATS = 2**20
"""What a core works on at once."""
MEMORY_SHARE = 4
"""An accelerator works on a quarter of its memory at once, as costs are estimates and the data is there too."""
FOR_A_CPU, FOR_AN_ACCELERATOR = Tuning(), Tuning(unroll=10, fuses_sums=True)

HEAVY_FLOATS, HEAVY_INTENSITY = 2**25, 15
"""An accelerator gains on this much work, with this many floats worked on for each one sent."""
HEAVY_TURNS = 8
"""A long loop counts this many times at most, as each turn must still fill the accelerator."""

SCATTERED_ROWS, SCATTERED_TERMS = 2**15, 3
"""Scattering pays from this many rows on, and up to this many terms."""
ADDED_IN_FLOAT32 = 256
"""Scatters and scans add one point after another, and in float32 more would round too much."""
SCATTER_BLOCK = 4096
"""Rows that a CPU scatters at a time, so that their sums stay in cache."""

SMALLEST_CLASS = 8
"""Groups of up to this many rows share a batch."""

SCAN_FLOATS, CAREFUL_SCAN = 32 / 9, 5
"""A scan keeps these floats for each point and product of two columns; the most careful, so many times more."""
SHORTEST_SCANNED = 5
"""A shorter window costs less to solve by itself."""
FEWEST_SCANNED = 2**16
"""Points in all windows together. Solving fewer one window at a time takes no longer, and compiles sooner."""
SPANS_PER_PIECE = 3
"""A piece of a series reads the longest window before it again, so it is at least this many times as long."""
SPAN_STRIDE = 128
"""Careful sums cost as much to add as this many points do to sum."""
LENGTH_RATIO, WORTH_A_LENGTH = 4, 2**21
"""Windows this many times shorter get a batch of their own, if that saves so many points. Each batch compiles."""

GROUPS_PER_RETRIED, POINTS_PER_WINDOW_RETRIED = 16, 16
"""Scattering or scanning everything again costs as much as solving one group in this many alone, or this many points
for each window."""


def is_heavy(stage: Stage, form: Form, count: int, n: int) -> bool:
    """Whether host datasets finish sooner on an accelerator. Sending a float takes as long as a CPU's pass over it."""
    is_intense = stage.summary is None and stage.cost.per_point >= HEAVY_INTENSITY * (form.features + 1)
    return is_intense and count * n * stage.cost.per_point * min(stage.cost.turns, HEAVY_TURNS) >= HEAVY_FLOATS


def padded(size: int, ratio: float) -> int:
    """`size` rounded up to a ladder whose steps are at most `ratio` apart: 4, 2, 1.5, 1.25 or 1.125."""
    bits = (size - 1).bit_length()
    if ratio >= 2:
        return 1 << (bits + (ratio == 4 and bits % 2 == 0))
    step = max(int((1 << bits) * (ratio - 1) / 2), 1)
    return _pieces_in(size, step) * step


def _power_of_two_in(size: int) -> int:
    """The largest that fits, or one."""
    return 1 << (max(size, 1).bit_length() - 1)


def _pieces_in(size: int, width: int) -> int:
    return -(-size // width)


def _evenly(size: int, count: int, grain: int = 1) -> list[slice]:
    """Up to `count` slices of whole grains that cover `size`, and then what is left."""
    ends = sorted({grain * (size // grain * i // count) for i in range(count + 1)} | {size})
    return list(map(slice, ends, ends[1:]))


def _in_steps(size: int, width: int) -> list[slice]:
    return [slice(start, min(start + width, size)) for start in range(0, size, width)]


def _overlapping(size: int, width: int) -> list[slice]:
    """Slices of one width that cover `size`. The last overlaps the one before."""
    return [slice(part.stop - width, part.stop) for part in _in_steps(size, width)]


def size_classes(sizes: np.ndarray, pads: bool) -> np.ndarray:
    """Groups of one class are solved as one batch. Padding at most doubles a group, so memory follows the rows."""
    return np.frexp(np.maximum(sizes, SMALLEST_CLASS) - 1)[1] if pads else sizes


class Scan(NamedTuple):
    """How many windows a scan takes at once: `blocks` times the window, in room for `length`."""

    blocks: int
    length: int
    tile: int | None
    """Running sums take this many points in a loop, and then the tiles in another. None for no loops."""


ONE_BY_ONE = 0
"""In place of a tile. XLA compiles a loop over single numbers into one function, which spares transposing the tiles."""


class SpanScan(NamedTuple):
    """For windows of varying length: a piece of `capacity` points gives `step` windows."""

    capacity: int
    step: int
    tile: int | None

    @property
    def retried(self) -> int:
        """So many windows cost about as much as the running sums that serve them."""
        return padded(_pieces_in(self.capacity, SPAN_STRIDE), 2)


@dataclass
class Plan:
    """What holds for both executors."""

    device: Device
    dtype: np.dtype
    terms: int

    @property
    def tuning(self) -> Tuning:
        return FOR_A_CPU if self.device.is_cpu else FOR_AN_ACCELERATOR

    def stages(self, method: Method, form: Form, n: int) -> tuple[Stage, ...]:
        """An accelerator takes little longer over a later stage, so it skips one that would seldom succeed."""
        stages = method.stages(form, n)
        if self.device.is_cpu or self.dtype == np.float64:
            return stages
        return tuple(stage for stage in stages if not stage.needs_float64)

    def floats(self, cost: Cost) -> int:
        """How many to work on at once."""
        return CACHE_FLOATS if self.device.is_cpu else self.device.memory // MEMORY_SHARE // self.dtype.itemsize

    def points(self, stage: Stage, n: int) -> int:
        """How many to solve at once, of datasets of n. A summary is never far larger than its points."""
        return max(self.floats(stage.cost) * n // stage.cost.floats(n), 4 * self.terms if stage.summary else 1)

    def scatters(self, stages: tuple[Stage, ...], n: int, largest: Callable[[], int]) -> list[Stage]:
        """The stages to scatter for groups: first about one frame for all, then about each group's own."""
        additive = [stage for stage in stages if stage.is_additive]
        if not additive or n < SCATTERED_ROWS or self.terms > SCATTERED_TERMS:
            return []
        if self.dtype != np.float64 and largest() > ADDED_IN_FLOAT32:
            return []
        return additive[:1] + [stage for stage in additive if isinstance(stage.summary, Refinement)]

    def scatter_block(self, n: int) -> int:
        return min(SCATTER_BLOCK, n) if self.device.is_cpu else n

    def most_groups_alone(self, groups: int) -> int:
        """If more failed, all are scattered again."""
        return groups // GROUPS_PER_RETRIED

    def most_windows_alone(self, windows: int, window: int) -> int:
        """If more failed, all are scanned again."""
        return POINTS_PER_WINDOW_RETRIED * windows // window

    def scans(self, stages: tuple[Stage, ...], n: int, window: int) -> bool:
        return all(stage.summary for stage in stages) and window >= SHORTEST_SCANNED and n >= 2 * window

    def scans_spans(self, stages: tuple[Stage, ...], n: int, longest: int) -> bool:
        return stages[0].is_additive and longest >= SHORTEST_SCANNED and n * longest >= FEWEST_SCANNED

    def rescans_spans(self, longest: int) -> bool:
        """A window that is no longer than the two strides at its ends is solved sooner by itself."""
        return longest > 2 * SPAN_STRIDE

    def strides_at_once(self, stage: Stage) -> int:
        return _power_of_two_in(
            self.floats(stage.cost) // (stage.cost.floats(SPAN_STRIDE) + CAREFUL_SCAN * self.terms**2)
        )

    def _span_scan(self, capacity: int, n: int, longest: int) -> SpanScan:
        tile = math.isqrt(capacity - 1) + 1 if self.device.is_cpu else None
        if self.device.is_cpu and self.terms == 1 and longest <= BLOCKS[self.dtype.itemsize]:
            tile = ONE_BY_ONE
        return SpanScan(capacity, n if n <= capacity else capacity - longest + 1, tile)

    def _scanned_at_once(self, stage: Stage) -> int:
        """Points. The columns are the terms, the constant and y."""
        return max(int(self.floats(stage.cost) / SCAN_FLOATS / (self.terms + 2) ** 2), 1)

    def _scan(self, blocks: int, length: int) -> Scan:
        if not self.device.is_cpu:
            return Scan(blocks, length, None)
        # With few blocks side by side, tiles stand in for them. In float32 they also keep the sums from rounding.
        in_one = length <= 8 * blocks and (self.dtype == np.float64 or length <= ADDED_IN_FLOAT32)
        return Scan(blocks, length, length if in_one else math.isqrt(length - 1) + 1)


RETRY_TURNS = 16
"""A retry takes this many turns at most if the cache allows, so that one failure costs this share of a pass."""
RETRIED_ON_A_CPU, RETRIED_ON_AN_ACCELERATOR = 2**12, 2**18
"""Points. A turn over fewer is no quicker."""


@dataclass(unsafe_hash=True)
class TracedPlan(Plan):
    """For one program, whose shapes are those of the data."""

    in_blocks: bool = True
    """False if the data may be spread over devices, since each turn of a loop over its blocks would gather it."""

    def stages(self, method: Method, form: Form, n: int) -> tuple[Stage, ...]:
        """Every stage is compiled here, so a shortcut would save nothing."""
        return tuple(stage for stage in super().stages(method, form, n) if not stage.shortcut)

    @property
    def sorts_on_host(self) -> bool:
        """NumPy sorts many times faster than XLA on a CPU, and many times slower than an accelerator."""
        return self.device.is_cpu

    def block(self, stage: Stage, count: int, n: int) -> int:
        """Datasets at a time. Two blocks are not worth a loop."""
        blocks = _pieces_in(count, max(self.floats(stage.cost) // stage.cost.floats(n), 1))
        return count if blocks <= 2 or not self.in_blocks else _pieces_in(count, blocks)

    def retry_block(self, stage: Stage, count: int, n: int) -> int:
        fewest = (RETRIED_ON_A_CPU if self.device.is_cpu else RETRIED_ON_AN_ACCELERATOR) // n
        return min(self.block(stage, count, n), max(_pieces_in(count, RETRY_TURNS), fewest))

    def scatter_block(self, n: int) -> int:
        return super().scatter_block(n) if self.in_blocks else n

    def rescans(self, stages: tuple[Stage, ...], window: int) -> list[Stage]:
        """The later stages that are worth their compiling and their memory as scans."""
        if window <= POINTS_PER_WINDOW_RETRIED:
            return []
        return [stage for stage in stages[1:] if stage.is_additive or self.terms <= SCATTERED_TERMS]

    def scans(self, stages: tuple[Stage, ...], n: int, window: int) -> bool:
        return super().scans(stages, n, window) and n * window >= FEWEST_SCANNED

    def _scanned_at_once(self, stage: Stage) -> int:
        """All stages must fit in memory, but only the first in a cache."""
        return super()._scanned_at_once(stage) // (1 if self.device.is_cpu else CAREFUL_SCAN)

    def scan(self, stages: tuple[Stage, ...], n: int, window: int) -> Scan:
        at_once = self._scanned_at_once(stages[0])
        blocks = _pieces_in(n, window)
        most = max(at_once // window, 1) if self.in_blocks else blocks
        return self._scan(_pieces_in(blocks, _pieces_in(blocks, most)), window)

    def span_scan(self, stage: Stage, n: int, longest: int) -> SpanScan:
        at_once = self._scanned_at_once(stage)
        return self._span_scan(min(max(at_once, SPANS_PER_PIECE * longest), n) if self.in_blocks else n, n, longest)


MOST_THREADS = 16
"""Each holds a piece and its temporaries, so this bounds the memory that a fit needs."""
CALLS_TO_AN_ACCELERATOR = 2
"""One is loaded while the other runs."""
SENT_AT_ONCE = 2**22
"""Points, to an accelerator."""
CPU_SECOND, ACCELERATOR_SECOND = 2**36, 2**42
"""Floats times turns in about a second. A call cannot be interrupted, so it gets no more."""
BLOCKS_PER_CALL, COPIED_PER_CALL, FITS_PER_CALL = 16, 2**19, 2**17
"""A call holds the interpreter's lock for 0.4 ms, so it takes several blocks, of up to these points and datasets."""
BRIEF_TERMS = 30
"""A call that sums no more ends before anyone would interrupt it."""
FEW_BLOCKS = 4
"""So few get a call each."""
SHARED_POINTS = 2**19
"""Of a line. Fewer are summed sooner than they are handed to one more core."""
IN_PLACE_POINTS = 2**17
"""Fewer are copied sooner than a second thread wakes."""
MOST_ROWS, MOST_COLUMNS = 2**15, 2**13
"""Datasets read in place at a time, so that their sums and estimates stay in a CPU's cache."""
LAYERS_AT_ONCE = 8
"""LLVM unrolls a sum that reads this many values, and then vectorises across the datasets."""
GRAIN = 2048
"""A long line is cut at multiples of this. Testing every point for its place would slow the sums by a third."""
SITES, SITE_LENGTH = 32, 64
"""A long dataset is sampled at a few sites, as scattered points would page in all of a memory-mapped file."""
STREAMED_VALUES = 2**20
"""A stream's short chunks are gathered to this size, so that their lengths neither compile nor slow anything."""
GROUPS_FINISHED_AT_ONCE = 2**14
SEARCHED_AT_ONCE = 2**15
"""Times, for the starts of their windows."""
STACKED_TERMS, NARROWEST_STACK = 3, 32
"""With more terms or fewer datasets, a stack has nothing to gain from vectors across its datasets."""
UNSTORED_BLOCKS = 4
COUNTED_IN_32_BITS = 2**30
"""A float32 kernel has no wider integers."""
THREADED_VALUES = 2**16
"""With more, XLA's own threads speed up one dataset."""
LARGE_POINTS, LARGE_VALUES = 2**19, 2**21
"""Beyond either, one dataset is padded as little as possible."""

Ladder = tuple[tuple[float, float], ...]
"""Up to each size, the ratio of the steps to which it is padded. A compilation costs far more than small padding."""
FINEST_STEP = 1.125
BATCH_LADDER: Ladder = ((1 / 128, 4), (1 / 2, 2), (4, 1.5), (32, 1.25))
"""In blocks; the others are in points."""
IN_PLACE_LADDER: Ladder = ((2**21, 1.5), (2**23, 1.25))
ONE_PASS_LADDER: Ladder = ((2**13, 4), (LARGE_POINTS, 1.5))
ITERATED_LADDER: Ladder = ((2**11, 2), (LARGE_POINTS, 1.25))


def _step(size: float, ladder: Ladder) -> float:
    for most, ratio in ladder:
        if size <= most:
            return ratio
    return FINEST_STEP


class Blocks(NamedTuple):
    """Each part of a batch is one call, with room for `per_call` blocks of `capacity` datasets of `length` points."""

    parts: list[slice]
    capacity: int
    length: int
    per_call: int

    @property
    def room(self) -> int:
        return self.per_call * self.capacity


class Chunks(NamedTuple):
    """Each part of a long dataset is one call, with room for `capacity` points."""

    parts: list[slice]
    capacity: int
    grain: int = 1


@dataclass
class HostPlan(Plan):
    """For pieces of host arrays. Each new shape compiles, so sizes are padded to a few standard ones."""

    pads: bool
    """Whether the method lets its datasets be padded."""

    @property
    def threads(self) -> int:
        return min(self.device.cores, MOST_THREADS) if self.device.is_cpu else CALLS_TO_AN_ACCELERATOR

    def floats(self, cost: Cost) -> int:
        if self.device.is_cpu:
            return min(CACHE_FLOATS, CPU_SECOND // cost.turns)
        return min(
            super().floats(cost) // self.threads, ACCELERATOR_SECOND // cost.turns, SENT_AT_ONCE * cost.per_point
        )

    def _calls(self, fewest: int, worthwhile: int) -> int:
        """At least `fewest`, and so many that the threads that are worth waking finish together."""
        threads = max(min(self.threads, worthwhile), 2)
        return threads * _pieces_in(fewest, threads)

    def is_long(self, stage: Stage, n: int, count: int) -> bool:
        """Whether each dataset is summed in chunks. One alone is halved sooner, for the sake of a second core."""
        return stage.summary is not None and (n if count > 1 else 2 * n) > self.points(stage, n)

    def single_length(self, stage: Stage, n: int) -> int:
        """One pass over padding costs next to nothing; an iteration over it costs a little."""
        if not self.pads:
            return n
        if n > LARGE_POINTS or n * self.terms > LARGE_VALUES:
            return padded(n, FINEST_STEP)
        shortest, ladder = (128, ONE_PASS_LADDER) if stage.summary else (32, ITERATED_LADDER)
        return padded(max(n, shortest), _step(n, ladder))

    def single_uses_all_cores(self, length: int) -> bool:
        return length * self.terms > THREADED_VALUES

    def copied(self, stage: Stage, count: int, n: int, is_retry: bool) -> Blocks:
        """The number of datasets that failed is new each time, so for a retry it is padded most."""
        floats, ratio = self.floats(stage.cost), _step(count * n / self.points(stage, n), BATCH_LADDER)
        length = padded(max(n, 4), ratio) if self.pads else n
        capacity = _power_of_two_in(floats // stage.cost.floats(length))
        capacity = min(capacity, padded(count, 4 if is_retry else max(ratio, 2)))
        blocks = _pieces_in(count, capacity)
        call = min(BLOCKS_PER_CALL * CACHE_FLOATS, CPU_SECOND // stage.cost.turns) // stage.cost.floats(length)
        per_call = _power_of_two_in(min(call, COPIED_PER_CALL // length) // capacity)
        per_call = min(per_call, BLOCKS_PER_CALL) if self.device.is_cpu and blocks > FEW_BLOCKS else 1
        parts = _evenly(blocks, self._calls(_pieces_in(blocks, per_call), blocks))
        parts = [slice(part.start * capacity, min(part.stop * capacity, count)) for part in parts]
        return Blocks(parts, capacity, length, per_call)

    def reads_in_place(self, stage: Stage, count: int, n: int, side_by_side: bool) -> bool:
        """A pass of sums on a CPU is bound by memory. An accelerator gets a copy in any case."""
        is_quick = stage.is_additive or (stage.few_passes and not side_by_side)
        return is_quick and self.device.is_cpu and count > 1 and count * n * self.terms >= IN_PLACE_POINTS

    def reads_as_stack(self, count: int, n: int) -> bool:
        """For datasets that lie side by side in memory."""
        return self.terms <= STACKED_TERMS and n >= LAYERS_AT_ONCE // 2 and count >= NARROWEST_STACK

    def _read_at_once(self, stage: Stage, n: int, in_memory: bool) -> int:
        """The first sums of a line store nothing, so only copying or paging in limits them."""
        stores_nothing = stage.cost.per_point == 1 and in_memory and self.device.is_cpu
        return self.points(stage, n) * (UNSTORED_BLOCKS if stores_nothing else 1)

    def in_place(self, stage: Stage, count: int, n: int, stacked: bool, in_memory: bool) -> Blocks:
        """`in_memory`: the points need no copying or paging in."""
        ratio = _step(count * n, IN_PLACE_LADDER)
        if stacked:
            length = padded(max(n, LAYERS_AT_ONCE), 2)
            most = min(2 * _power_of_two_in(self.points(stage, n) // length), MOST_COLUMNS)
        else:
            length = padded(n, ratio)
            most = min(_power_of_two_in(self._read_at_once(stage, n, in_memory) // length), MOST_ROWS)
        most_blocks = min(FITS_PER_CALL // most, BLOCKS_PER_CALL) if in_memory else 1
        calls = self._calls(_pieces_in(count, most * most_blocks), count * n * self.terms // SHARED_POINTS)
        per_call = _pieces_in(count, calls * most)
        capacity = padded(_pieces_in(count, calls * per_call), ratio)
        return Blocks(_in_steps(count, per_call * capacity), capacity, length, per_call)

    def stack_span(self, size: int) -> int:
        """The length of the two spans that cover a stack between them, or zero if it is copied instead."""
        step = _power_of_two_in(size) // 2
        span = size // step * step
        return span if self.dtype == np.float64 or span < COUNTED_IN_32_BITS else 0

    def _chunks(self, n: int, capacity: int, grain: int = 1) -> Chunks:
        calls = 1 if n <= capacity else self._calls(_pieces_in(n, capacity), _pieces_in(n, capacity))
        return Chunks(_evenly(n, calls, grain), capacity, grain)

    def long(self, stage: Stage, n: int, in_memory: bool) -> Chunks:
        most = _power_of_two_in(self._read_at_once(stage, n, in_memory))
        share = _pieces_in(n, self._calls(1, n * stage.cost.per_point // SHARED_POINTS))
        capacity = min(padded(max(share, most // 16), 1.5 if stage.is_additive else 4), most)
        return self._chunks(n, capacity, GRAIN if stage.is_additive and self.terms == 1 else 1)

    def group_slots(self, groups: int) -> int:
        return padded(groups, 2 if groups <= GROUPS_FINISHED_AT_ONCE else 1.25)

    def scattered(self, n: int, slots: int) -> Chunks:
        """Each chunk fills a table of its own, so it must be several times as long as that."""
        share = min(_pieces_in(n, max(self.threads, 2)), CACHE_FLOATS)
        return self._chunks(n, padded(min(max(share, 8 * slots), n), 2))

    def finished(self, slots: int) -> list[slice]:
        return _overlapping(slots, min(slots, GROUPS_FINISHED_AT_ONCE))

    def scan(self, stages: tuple[Stage, ...], n: int, window: int) -> Scan:
        at_once = self._scanned_at_once(stages[0])
        length = padded(window, max(_step(n / at_once, BATCH_LADDER), 1.25))
        # An odd number, as rows a power of two apart would evict one another from the cache.
        return self._scan(min(at_once // length, padded(_pieces_in(n - window + 1, window), 4)) | 1, length)

    def span_scan(self, stage: Stage, n: int, longest: int) -> SpanScan:
        at_once = _power_of_two_in(self._scanned_at_once(stage))
        capacity = min(max(at_once, SPANS_PER_PIECE * longest), n)
        return self._span_scan(padded(capacity, 2 if capacity <= at_once else 1.25), n, longest)

    def is_worth_rescanning(self, failed_points: int, capacity: int) -> bool:
        return failed_points > POINTS_PER_WINDOW_RETRIED * capacity

    def by_length(self, lengths: np.ndarray, longest: int) -> Iterator[tuple[int, np.ndarray]]:
        """Batches of windows: the length of each, and which of these are in it."""
        left = np.arange(len(lengths))
        while len(left):
            shorter = longest // LENGTH_RATIO
            is_short = lengths[left] <= shorter
            if not self.pads or shorter < SMALLEST_CLASS or is_short.sum() * longest < WORTH_A_LENGTH:
                is_short[:] = False
            if not is_short.all():
                yield longest, left[~is_short]
            left, longest = left[is_short], shorter
