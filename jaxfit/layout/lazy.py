"""Dask arrays, fitted a block at a time on whichever scheduler is in use."""

import math
from collections.abc import Callable

import numpy as np

from jaxfit.contract import Data, Estimate, Fields


def solve_lazy(data: Data, solve: Callable[[Data], Estimate]) -> Estimate:
    """Only the results come back to this process. Each block holds whole datasets."""
    import dask
    import dask.array

    rank = len(data.batch)
    arrays = {name: dask.array.asarray(values) for name, values in data.fields.items()}
    y = dask.array.broadcast_to(arrays["y"], (*data.batch, data.n))
    chunks = (y if y.numblocks[-1] == 1 else y.rechunk(dict.fromkeys(range(rank), "auto") | {rank: -1})).chunks[:rank]
    blocks = {}
    for name, values in arrays.items():
        own = [parts if size > 1 else (size,) for parts, size in zip(chunks, values.shape, strict=False)]
        blocks[name] = values.rechunk((*own, *values.shape[rank:])).to_delayed()

    grid = tuple(map(len, chunks))
    tasks = []
    for index in np.ndindex(grid):
        fields = {
            name: parts[tuple(i % n for i, n in zip(index, parts.shape, strict=False))].flat[0]
            for name, parts in blocks.items()
        }
        batch = tuple(parts[i] for parts, i in zip(chunks, index, strict=True))
        tasks.append(
            dask.delayed(_solve_block)(
                solve, dask.delayed(data._replace(fields={}, batch=batch), traverse=False), fields
            )
        )
    results: tuple[Estimate, ...] = dask.compute(*tasks)

    def join(parts: list[np.ndarray], axis: int) -> np.ndarray:
        if axis == rank:
            return parts[0]
        each = math.prod(grid[axis + 1 :])
        return np.concatenate([join(parts[i : i + each], axis + 1) for i in range(0, len(parts), each)], axis)

    return results[0].map(lambda *parts: join(list(parts), 0), *results[1:])


def _solve_block(solve: Callable[[Data], Estimate], data: Data, fields: Fields) -> Estimate:
    return solve(data._replace(fields=fields))
