import pytest

import gpuinvariants as gi
from gpuinvariants.cli import main


@pytest.fixture(scope="session")
def grains(tmp_path_factory):
    directory = tmp_path_factory.mktemp("simulated") / "grains"
    gi.simulate_grains(directory, each=20)
    return directory


@pytest.fixture(scope="session")
def model_file(grains):
    path = grains.with_name("simulated.model")
    gi.save_model(gi.train(grains, mode="transmitted", backend="cpu"), path)
    return path


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    directory = tmp_path_factory.mktemp("simulated") / "sample"
    gi.simulate_sample(directory, stacks=3, grains=7, dust=4, shape=(30, 560, 640))
    return directory


@pytest.fixture(scope="session")
def result(sample, model_file):
    return gi.analyze(sample, sample.with_name("result"), model=model_file, air_per_mm2=0.08, backend="cpu").folder


@pytest.fixture(scope="session")
def small_stack():
    return gi.simulate_stack(3, grains=3, dust_particles=1, shape=(16, 230, 260))[0]


@pytest.fixture
def run_cli(capsys):
    """Run a command and check its exit status. Return its stdout, or its stderr if `fails` expects a failure."""

    def run_command(*arguments, fails=False):
        capsys.readouterr()
        exit_status = main([str(argument) for argument in arguments])
        stdout, stderr = capsys.readouterr()
        assert bool(exit_status) == fails, stderr
        return stderr if fails else stdout

    return run_command
