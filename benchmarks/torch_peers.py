"""What users would write in PyTorch. Each returns slopes first, and has no checks."""

import torch


def weighted_line(x, y, weights):
    """Slope and intercept, with a last axis of one."""
    shares = weights / weights.sum(-1, keepdim=True)
    mean_x, mean_y = (shares * x).sum(-1, keepdim=True), (shares * y).sum(-1, keepdim=True)
    pulls = shares * (x - mean_x)
    slope = (pulls * (y - mean_y)).sum(-1, keepdim=True) / (pulls * (x - mean_x)).sum(-1, keepdim=True)
    return slope, mean_y - slope * mean_x


def from_sums(n, x, y, xx, xy, yy):
    """Slope and R²."""
    covariance = xy - x * y / n
    slope = covariance / (xx - x * x / n)
    return slope, slope * covariance / (yy - y * y / n)


def lines(x, y):
    x, y = x - x.mean(-1, keepdim=True), y - y.mean(-1, keepdim=True)
    xy = (x * y).sum(-1)
    slope = xy / x.square().sum(-1)
    return slope, slope * xy / y.square().sum(-1)


def cube(t, values):
    present, y, t = (values == values).to(values.dtype), values.nan_to_num(), t - t.mean()
    return from_sums(present.sum(0), t @ present, y.sum(0), t.square() @ present, t @ y, y.square().sum(0))


def regressions(x, y):
    x, y = x - x.mean(-2, keepdim=True), y - y.mean(-1, keepdim=True)
    return (torch.linalg.solve(x.mT @ x, x.mT @ y.unsqueeze(-1)).squeeze(-1),)


def descent_step(slope, intercept, x, y, rate):
    residuals = slope * x + intercept - y
    return slope - 2 * rate * (residuals * x).mean(-1, True), intercept - 2 * rate * residuals.mean(-1, True)


def descent(x, y, rate, steps, step=descent_step):
    slope = intercept = torch.zeros_like(x[..., :1])
    for _ in range(steps):
        slope, intercept = step(slope, intercept, x, y, rate)
    return (slope,)


def ransac(x, y, threshold, hypotheses=32):
    """The points come in no order, so neighbours are as good a sample as any. One refit."""
    first, second = slice(0, hypotheses), slice(hypotheses, 2 * hypotheses)
    slopes = (y[:, first] - y[:, second]) / (x[:, first] - x[:, second])
    intercepts = y[:, first] - slopes * x[:, first]
    squares = (slopes[:, :, None] * x[:, None] + intercepts[:, :, None] - y[:, None]).square()
    best = squares.clamp(max=threshold**2).sum(-1).nan_to_num(torch.inf).argmin(1, keepdim=True)
    residuals = slopes.gather(1, best) * x + intercepts.gather(1, best) - y
    return weighted_line(x, y, (residuals.abs() <= threshold).to(x.dtype))


def huber(x, y, k=1.345, steps=15):
    weights = torch.ones_like(x)
    for _ in range(steps):
        slope, intercept = weighted_line(x, y, weights)
        sizes = (slope * x + intercept - y).abs()
        weights = (k / 0.6745 * sizes.median(-1, keepdim=True).values / sizes).clamp(max=1)
    return (slope,)


def theil_sen(x, y):
    left, right = torch.triu_indices(x.shape[1], x.shape[1], 1, device=x.device)
    return (((y[:, right] - y[:, left]) / (x[:, right] - x[:, left])).nanmedian(-1).values,)


def groups(x, y, labels, count):
    terms = torch.ones_like(x), x, y, x * x, x * y, y * y
    return from_sums(*(x.new_zeros(count).index_add(0, labels, term) for term in terms))


def windows(x, y, window):
    """Differences of running sums need float64."""
    x, y = x.double(), y.double()
    running = torch.nn.functional.pad(torch.stack([x, y, x * x, x * y, y * y]).cumsum(1), (1, 0))
    return from_sums(window, *(running[:, window:] - running[:, :-window]))
