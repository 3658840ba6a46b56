"""diffprivlib's fits at ε = 1, of the arrays in the file that each line of input names.

Predictors are scaled by their declared bounds, which gives it its least sensitivity.
"""

import json
import sys

import numpy as np
from diffprivlib.models import LinearRegression, LogisticRegression

# Its default of 1 can leave nearly none of ε for the noise, and then does ten times worse.
_INVERSE_PENALTIES = 0.1, 10


def fit(path: str, inverse_penalty: float) -> list[float]:
    given = np.load(path)
    centres, reaches = (given["highs"] + given["lows"]) / 2, (given["highs"] - given["lows"]) / 2
    scaled = (given["values"] - centres) / reaches
    y, x = scaled[:, 0], scaled[:, 1:]
    if given["is_logistic"]:
        norm = x.shape[1] ** 0.5
        model = LogisticRegression(epsilon=1, data_norm=norm, C=inverse_penalty, max_iter=1000)
        model.fit(x, y > 0)
        centre, reach = 0, 1
    else:
        model = LinearRegression(epsilon=1, bounds_X=(-1, 1), bounds_y=(-1, 1)).fit(x, y)
        centre, reach = centres[0], reaches[0]
    slopes = np.ravel(model.coef_) * reach / reaches[1:]
    return [float(np.ravel(model.intercept_)[0] * reach + centre - slopes @ centres[1:]), *slopes]


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps([fit(line.strip(), each) for each in _INVERSE_PENALTIES]), flush=True)
