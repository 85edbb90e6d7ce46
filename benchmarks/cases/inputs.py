"""The inputs that the cases share, in a small and a large size. Each is created on first use."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import ndimage

import gpuinvariants as gi
from gpuinvariants.simulate.taxa import TAXA
from tests.compare import read_csv_rows
from tests.correct import faults
from tests.station import results

SEED = 2027
RADIUS_RANGE = (5, 25)


@dataclass
class Inputs:
    is_large: bool
    root: Path
    monitor_sample: Path
    model: gi.Model

    def choose(self, small, large):
        return large if self.is_large else small

    def save_model(self, model, name):
        gi.save_model(model, self.root / name)
        return self.root / name

    @cached_property
    def rng(self):
        return np.random.default_rng(SEED)

    @cached_property
    def stack_file(self):
        """A focus stack, which is a monitor's if large."""
        if self.is_large:
            return self.monitor_sample / "stack_000.tif"
        gi.simulate_sample(self.root / "stack", stacks=1, seed=SEED, grains=3, dust=0, shape=(16, 300, 300))
        return self.root / "stack/stack_000.tif"

    @cached_property
    def stack(self):
        volume = gi.read(self.stack_file, backend="cpu")
        return gi.Volume(np.array(volume.grey), volume.voxel_size)

    @cached_property
    def stack_grains(self):
        """The true (y, x, radius) of the grains of `stack`, in µm."""
        rows = read_csv_rows(self.stack_file.with_name("truth.csv"))
        grains = [row for row in rows if row["stack"] == "stack_000" and row["taxon"] != "dust"]
        return np.array([(row["y_um"], row["x_um"], row["radius_um"]) for row in grains], float)

    @cached_property
    def particles(self):
        return gi.outline(self.stack, gi.detect_spheres(self.stack, RADIUS_RANGE, "transmitted"))

    @cached_property
    def volume(self):
        """Fluorescent beads, in a megavoxel if large."""
        photons = faults.simulate_fluorescence(self.choose((12, 40, 40), (25, 200, 200)))
        return gi.Volume(photons.astype(np.float32), (1, 1, 1))

    @cached_property
    def nuclei(self):
        """A label image of equal spheres, their count, and a noisy volume of them."""
        is_inside = np.linalg.norm(np.indices((16, 16, 16)) - 7.5, axis=0) < 6
        labels, count = ndimage.label(np.tile(is_inside, self.choose((1, 2, 2), (2, 8, 8))))
        return labels, count, gi.Volume(self.rng.poisson(20 + 200 * (labels > 0)).astype(np.uint16), (1, 1, 1))

    @cached_property
    def inbox(self):
        """A monitor's inbox with one sample: one of the monitor's stacks, or all if large."""
        directory = self.root / "inbox/sample"
        directory.mkdir(parents=True)
        for path in sorted(self.monitor_sample.glob("*.tif"))[: self.choose(1, None)]:
            (directory / path.name).hardlink_to(path)
        (directory / "sample.toml").write_text("air_per_mm2 = 0.07639")
        return directory.parent

    @cached_property
    def sample(self):
        return self.inbox / "sample"

    @cached_property
    def monitor_output(self):
        gi.monitor(self.inbox, self.root / "monitored", model=self.model, once=True, settle=0)
        return self.root / "monitored"

    @cached_property
    def result(self):
        return self.monitor_output / "sample"

    @cached_property
    def particle_count(self):
        """The number of particles in `result`."""
        return len(read_csv_rows(self.result / "particles.csv"))

    @property
    def grains_per_taxon(self):
        return self.choose(3, 20)

    @property
    def grain_count(self):
        return len(TAXA) * self.grains_per_taxon

    @cached_property
    def grains(self):
        """Class directories of single grains."""
        gi.simulate_grains(self.root / "grains", each=self.grains_per_taxon, seed=SEED)
        return self.root / "grains"

    @cached_property
    def birch_grains(self):
        return self.grains / "Betula"

    @cached_property
    def model_file(self):
        return self.save_model(self.model, "default.model")

    @cached_property
    def pixel_model_file(self):
        return self.save_model(gi.train(self.grains, mode="transmitted", pixels=True), "pixels.model")

    @cached_property
    def saco_model_file(self):
        saco = gi.Saco(gi.saco.Backbone("builtin"), exemplars=self.choose(20, 200))
        return self.save_model(gi.train(self.grains, kind=saco, mode="transmitted"), "saco.model")

    @cached_property
    def evaluation_file(self):
        rates = {"with_rejection": {"recall": 0.8, "false_positives_per_m3": 2.0}}
        classes = {f"Taxon {index}": rates for index in range(self.choose(8, 200))}
        path = self.root / "evaluation.json"
        path.write_text(json.dumps({"air_m3": 1.5, "model": "a" * 64, "classes": classes}))
        return path

    @property
    def season_sample_count(self):
        return self.choose(48, 4000)

    @cached_property
    def season_results(self):
        results.write_spring_results(self.root / "season", self.season_sample_count, stack_count=225)
        return self.root / "season"
