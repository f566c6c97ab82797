"""Rows that sum up other rows."""

import numpy as np
import polars as pl

from jaxfit.cli.messages import counted, tell

TOTAL = (
    r"(?i)\b((sub|grand)?(totals?|totaa?le?|sums?)|means?|average|avg|median|overall|somme|suma|summa|moyenne|promedio"
    r"|(ins)?gesamt\w*|(zwischen)?summe|mittelwert|durchschnitt|итого|всего|合計|合计|总计|小計|小计|平均)\b"
)
ONLY_TOTAL = rf"^\W*{TOTAL}\W*$|(?i)^grand total|^total\s*(\(|of |for |all)"
STATISTIC = r"(?i)^(n|count|min(imum)?|max(imum)?|sd|se|sem|st(d|andard)?\.? ?(dev\w*|err\w*)?|variance|range)\W*$"
ROUNDING = 0.005  # of a sum, whose terms may be rounded
MEAN_ROUNDING = 0.05  # in standard deviations
PROPORTION = 0.05  # the scatter of a calibration through zero
LONGEST_GROUP = 1000


def to_skip(
    fitted: pl.DataFrame, words: pl.DataFrame, labels: pl.DataFrame, rows: pl.Series, choice: str | None
) -> pl.Series:
    """A mask. `fitted` holds x and then y, and `words` the columns that may hold a row's name."""
    found = pl.repeat(False, fitted.height, eager=True)
    if choice == "keep":
        return found
    numbers = fitted.select(pl.all().to_physical().cast(pl.Float64)).to_numpy()
    numbers = np.where(np.isfinite(numbers), numbers, np.nan)
    if words.width:
        found = pl.Series(_by_name(words, numbers[:, -1]))
    if fitted.width > 1 and not found.any():
        terms = np.nan_to_num(numbers)
        at_the_top = (len(terms) - 1 - row for row in reversed(_by_sums(terms[::-1], words.reverse())))
        found.scatter(_by_sums(terms, words) or list(at_the_top), True)
    if found.any():
        which = f"{counted(int(found.sum()), 'row')} of totals or means, from row {rows.filter(found)[0]}"
        has_gaps = np.isnan(numbers[found.to_numpy()]).any(axis=1).all()  # then no fit would take them anyway
        if choice is None and not has_gaps:
            if labels.width and _is_a_group(found, fitted.to_series(), labels.to_struct()):
                return found & False
            raise ValueError(f"The table seems to have {which}. Pass --totals skip, or --totals keep if it is all data")
        tell(f"note: Skipped {which}")
    return found


def _is_a_group(found: pl.Series, x: pl.Series, labels: pl.Series) -> bool:
    """Totals under a label of their own, at the x of other rows, are one more series to fit."""
    shares_x, shares_label = (one.filter(found).is_in(one.filter(~found).implode()) for one in (x, labels))
    return len(shares_x) > 1 and shares_x.all() and not shares_label.any()


def _by_name(words: pl.DataFrame, y: np.ndarray) -> np.ndarray:
    """A name alone is not enough, as Total is also a company and Average a grade: the row adds up, or comes last."""
    named, is_word = _mention(words, TOTAL), _mention(words, ONLY_TOTAL)
    # The block of summaries at the end. Min, Max or SD count only there, and only beside a total or a mean.
    ending = np.logical_and.accumulate((is_word | _mention(words, STATISTIC))[::-1])[::-1]
    if ending.all() or not (ending & named).any():
        ending[:] = False
    if not named.any() and any(_unlabelled(column) == [len(y) - 1] for column in words):
        named = np.arange(len(y)) == len(y) - 1
    if named.any() and 2 * _add_up(y, named | ending).sum() >= named.sum():
        return named | ending
    is_a_category = (is_word & ~ending).any()
    return ending & ~is_a_category


def _mention(words: pl.DataFrame, pattern: str) -> np.ndarray:
    return words.select(pl.any_horizontal(pl.all().str.contains(pattern)).fill_null(False)).to_series().to_numpy()


def _add_up(y: np.ndarray, named: np.ndarray) -> np.ndarray:
    """For each named row: whether y is the sum of the plain rows above it, below it or in all, or their mean."""
    plain = ~named & np.isfinite(y)
    running = np.cumsum([np.where(plain, y, 0), plain], axis=1)
    between = np.diff(running[:, named], prepend=0, append=running[:, -1:])
    found = np.zeros(named.sum(), bool)
    for total, count in (between[:, :-1], between[:, 1:], running[:, -1:]):
        found |= np.isclose(y[named], total, rtol=ROUNDING, atol=0) & (count > 1)
    # A row in the middle of a straight line is the mean of all the others, so means count only from above.
    total, count = between[:, :-1]
    spread = y[plain].std() if plain.any() else 0
    is_mean = abs(y[named] - total / np.maximum(count, 1)) < MEAN_ROUNDING * spread
    return found | (is_mean & (count > 1))


def _by_sums(numbers: np.ndarray, words: pl.DataFrame) -> list[int]:
    """In any language: the table must fall wholly into groups that each end in their sum, in every column."""
    end, rows, is_sure = len(numbers) - 1, [], False
    if end > 0 and _is_sum(2 * numbers[end], numbers[:end]):  # a grand total below subtotals
        end, rows = end - 1, [end]
    while end > 0:
        above = numbers[max(0, end - LONGEST_GROUP) : end]
        misses = abs(np.cumsum(above[::-1], axis=0)[::-1] - numbers[end]).sum(axis=1)
        start = 0 if not rows and _is_sum(numbers[end], numbers[:end]) else end - len(above) + int(misses.argmin())
        if not _is_sum(numbers[end], group := numbers[start:end]):
            return []
        is_sure |= _is_no_chance(numbers[end], group)
        rows.append(end)
        end = start - 1
    rows.reverse()
    is_sure |= any(_unlabelled(column) == rows for column in words)
    return rows if is_sure and end < 0 else []


def _is_no_chance(total: np.ndarray, group: np.ndarray) -> bool:
    """1, 2, 3 adds up, and so does a series that doubles. Where y is in proportion to x, it adds up whenever x does."""
    if np.count_nonzero(group, axis=0).min() < 3 or not total.all():
        return False
    shares = group / total
    in_proportion = np.allclose(shares, shares[:, -1:], rtol=PROPORTION, atol=0)
    return not in_proportion and not _is_sum(group[-1], group[:-1], 3 * ROUNDING)


def _unlabelled(column: pl.Series) -> list[int]:
    return (column.fill_null("") == "").arg_true().to_list()


def _is_sum(row: np.ndarray, rows: np.ndarray, tolerance: float = ROUNDING) -> bool:
    return np.allclose(row, rows.sum(axis=0), rtol=tolerance, atol=0)
