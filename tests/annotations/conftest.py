import numpy as np
import pytest
from PIL import Image

import gpuinvariants as gi
from gpuinvariants.io.annotations.directories import read_annotated_inputs


@pytest.fixture
def write_files(tmp_path):
    """Write text or bytes by relative path. The contents None stand for an image of 80 x 60 pixels."""

    def write(contents_by_name):
        for name, contents in contents_by_name.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if contents is None:
                Image.fromarray(np.zeros((60, 80), np.uint8)).save(path)
            else:
                path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return tmp_path

    return write


@pytest.fixture
def read_fields(write_files):
    def read(contents_by_name, input_name=".", group_by=None):
        return read_annotated_inputs(write_files(contents_by_name) / input_name, gi.Reading(), group_by).fields

    return read
