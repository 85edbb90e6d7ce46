import shutil

import pytest

import gpuinvariants as gi
from gpuinvariants.io.image_writer import write_tiff


@pytest.fixture(scope="session")
def stack_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stacks")
    for seed in range(6):
        volume, _ = gi.simulate_stack([12, seed], grains=3, dust_particles=1, shape=(16, 260, 300))
        write_tiff(directory / f"{seed}.tif", volume)
    return sorted(directory.iterdir())


@pytest.fixture(scope="session")
def create_sample(stack_paths):
    """A function that writes the one-hour sample "hour HOUR" into an inbox, and returns its directory."""

    def write_sample(inbox, hour, stack_count=3, extra_sheet_lines=""):
        directory = inbox / f"hour {hour}"
        directory.mkdir(parents=True)
        for index in range(stack_count):
            shutil.copyfile(stack_paths[(hour + index) % len(stack_paths)], directory / f"{index}.tif")
        (directory / "sample.toml").write_text(
            f"start = 2027-04-05T{hour:02}:00:00Z\n"
            f"end = 2027-04-05T{hour + 1:02}:00:00Z\n"
            f"air_per_mm2 = 0.08\n{extra_sheet_lines}"
        )
        return directory

    return write_sample
