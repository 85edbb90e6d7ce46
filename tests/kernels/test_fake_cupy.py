"""The fake CuPy rejects invalid operations and counts synchronizations."""

import numpy as np
import pytest


def test_rejects_host_operands_and_missing_functions(cuda, emulator):
    xp = cuda.xp
    ones = cuda.xp.ones(3)
    for invalid_operation in (
        lambda: ones + np.ones(3),
        lambda: np.ones(3) * ones,
        lambda: np.asarray(ones),
        lambda: xp.add(ones, [1]),
    ):
        with pytest.raises(TypeError):
            invalid_operation()
    with pytest.raises(AttributeError):
        xp.busday_count  # noqa: B018
    assert np.isnan(xp.empty(3, np.float32).get()).all()


@pytest.mark.parametrize(
    "operation",
    [lambda a: a[a > 0], lambda a: int(a[0]), lambda a: a.nonzero(), lambda a: a.get()],
    ids=["mask", "int", "nonzero", "get"],
)
def test_implicit_synchronizations_are_counted(operation, cuda, emulator):
    emulator.counts.clear()
    operation(cuda.xp.ones(3))
    assert emulator.counts["synchronisations"] == 1


def test_host_buffer_modified_before_upload_completes_is_visible(cuda, emulator):
    host = np.ones(3)
    device_array = cuda.transfer_array(host)
    host[:] = 2
    host_copy = device_array.get(blocking=False)
    assert np.isnan(host_copy).all()
    emulator.synchronize()
    assert (host_copy == 2).all()
