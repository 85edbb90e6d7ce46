"""cuML's SVC on a precomputed kernel, with its restrictions."""

import numpy as np
import sklearn.svm

from .device import device
from .fake_cupy import _unwrap, _wrap


def __getattr__(name):
    """Importing the real cuML replaces CuPy's allocator."""
    if name != "SVC":
        raise AttributeError(name)
    device.allocator = "rmm"
    return FakeSVC


class FakeSVC:
    def __init__(self, *, C, kernel, tol, output_type, gamma="scale"):
        if kernel != "precomputed" or gamma != 1.0 or output_type != "cupy":
            raise ValueError("a precomputed kernel needs gamma=1.0, and the results must stay on the device")
        self.solver = sklearn.svm.SVC(C=C, kernel=kernel, tol=tol)

    def fit(self, X, y, sample_weight=None):
        device.flush_uploads()
        gram, y, sample_weight = _unwrap((X, y, sample_weight))
        if not gram.flags.f_contiguous or len(gram) > 46340 or len(np.unique(y)) != 2 or gram.dtype.kind != "f":
            raise ValueError("needs a column-major matrix of at most 46,340 rows, and two classes")
        device.counts["cuml fits"] += 1
        self.solver.fit(gram, y, sample_weight)
        self.fit_status_ = 0
        self.support_ = _wrap(self.solver.support_)
        self.dual_coef_ = _wrap(self.solver.dual_coef_.astype(gram.dtype))
        self.intercept_ = _wrap(self.solver.intercept_.astype(gram.dtype))
        return self
