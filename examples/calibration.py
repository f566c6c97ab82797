"""A calibration curve, and the concentration of an unknown sample read from it."""

import jaxfit as jf

concentration = [0, 2, 4, 6, 8, 10]
absorbance = [0.004, 0.203, 0.411, 0.598, 0.807, 1.001]

curve = jf.fit(concentration, absorbance)
print(curve.summary())
print("unknown: {:.2f}, between {:.2f} and {:.2f}".format(*curve.inverse(0.52)))
curve.plot(concentration, absorbance).figure.savefig("calibration.png")
