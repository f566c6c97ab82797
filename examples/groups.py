"""One robust regression for each plate of an assay."""

import numpy as np
import pandas as pd

import jaxfit as jf

rng = np.random.default_rng(0)
table = pd.DataFrame({"plate": np.repeat(["A", "B", "C", "D"], 24), "dose": np.tile(np.arange(24) / 2, 4)})
table["response"] = table["plate"].map({"A": 1, "B": 2, "C": 3, "D": 4}) * table["dose"] + rng.normal(5, 1, 96)
table.loc[::17, "response"] = 0  # failed wells

fits = jf.fit("dose", "response", jf.MM(), data=table, groups="plate")
print(fits.to_frame()[["plate", "slope", "slope_stderr", "status"]].round(2))
table["residual"] = fits.residuals("dose", "response", data=table, groups="plate")
