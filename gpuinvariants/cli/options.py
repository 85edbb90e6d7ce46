"""The arguments that several commands share."""

from argparse import ArgumentParser
from collections.abc import Mapping
from pathlib import Path

from gpuinvariants.classify.settings import METHODS, PREFERENCES, Training
from gpuinvariants.cli.argument_types import (
    make_tuple_parser,
    parse_positive_integer,
    parse_scene_selection,
    parse_voxel_size,
)
from gpuinvariants.defaults import DEFAULT_EXEMPLAR_COUNT, DEFAULT_MIN_SCORE, DEFAULT_TILE_VOXELS
from gpuinvariants.descriptors.registry import DEFAULT_KIND, list_kinds
from gpuinvariants.detect.registry import DEFAULT_DETECTOR, DETECTORS
from gpuinvariants.errors import InputError
from gpuinvariants.segment.registry import DEFAULT_SEGMENTER, SEGMENTERS
from gpuinvariants.types import BACKEND_CHOICES, IMAGE_GROUPINGS, MODES


def reject_options(options: Mapping[str, object], *names: str, reason: str) -> None:
    """Raise if `options` has any of `names`, which the command would ignore. `reason` reads like "without --psf"."""
    for name in names:
        if name in options:
            option = "--" + name.replace("_", "-")
            raise InputError(f"{option} has no effect {reason}. Omit {option}.")


def add_inputs(parser: ArgumentParser, metavar: str = "INPUT") -> None:
    parser.add_argument("inputs", type=Path, nargs="+", metavar=metavar)


def add_model_path(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL")


def add_output(parser: ArgumentParser, metavar: str) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar=metavar)
    add_overwrite(parser)


def add_overwrite(parser: ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier output")


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", dest="as_json", help="print JSON")


def add_backend(parser: ArgumentParser) -> None:
    parser.add_argument("--backend", choices=BACKEND_CHOICES, help="by default CUDA if a kernel runs, else the CPU")


def add_threads(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--threads", type=parse_positive_integer, metavar="N", help="threads or processes; by default one per core"
    )


def add_weights(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--weights",
        type=Path,
        metavar="DIR",
        help="the directory with a network's weights; by default $GPUINVARIANTS_WEIGHTS, or else the model hub",
    )


def add_execution_options(parser: ArgumentParser) -> None:
    add_backend(parser)
    add_threads(parser)
    add_weights(parser)


def add_mode(parser: ArgumentParser) -> None:
    parser.add_argument("--mode", choices=MODES, help="a bright-field focus stack, or a true 3D volume")


def add_image_grouping(parser: ArgumentParser) -> None:
    parser.add_argument("--images-are", choices=IMAGE_GROUPINGS, help="what several single-plane images are")


def add_reading_options(parser: ArgumentParser, *, allow_all_scenes: bool = False) -> None:
    group = parser.add_argument_group("reading the files")
    group.add_argument(
        "--voxel-size",
        type=parse_voxel_size,
        metavar="Z,Y,X",
        help="in µm, in place of the file's; for single images, Y,X or one number",
    )
    group.add_argument("--pixels", action="store_true", help="measure in pixels, not µm")
    group.add_argument("--channel", type=int, metavar="N", help="the channel, from 0")
    scene_help = "the image or position in each file, from 0"
    if allow_all_scenes:
        scene_help += "; all makes each a stack of the sample"
    group.add_argument("--scene", type=parse_scene_selection if allow_all_scenes else int, metavar="N", help=scene_help)
    group.add_argument("--time", type=int, metavar="N", help="the time point, from 0")
    group.add_argument("--axes", metavar="LETTERS", help="the dimensions of each file, such as ZYX, YXC or TCYX")


def add_detection_options(parser: ArgumentParser) -> None:
    add_mode(parser)
    parser.add_argument("--model", type=Path, help="classifies the particles, and supplies the mode and radius")
    parser.add_argument(
        "--radius", type=make_tuple_parser("MIN,MAX"), metavar="MIN,MAX", help="of the particles, in µm"
    )
    parser.add_argument(
        "--least-score", type=float, metavar="S", help=f"of a detection, up to 1; default {DEFAULT_MIN_SCORE}"
    )
    parser.add_argument("--detector", choices=DETECTORS.names, help=f"default {DEFAULT_DETECTOR}")
    parser.add_argument("--segmenter", choices=SEGMENTERS.names, help=f"default {DEFAULT_SEGMENTER}")
    add_image_grouping(parser)


def add_descriptor_options(parser: ArgumentParser) -> None:
    add_mode(parser)
    # The API validates the kind, because the valid kinds depend on the mode.
    parser.add_argument("--kind", help=f"one of {', '.join(list_kinds())}; default {DEFAULT_KIND}")
    parser.add_argument("--backbone", metavar="NAME[:LAYER,...]", help="for hybrid and saco: a timm model, or builtin")
    parser.add_argument(
        "--exemplars", type=parse_positive_integer, metavar="N", help=f"for saco; default {DEFAULT_EXEMPLAR_COUNT}"
    )
    parser.add_argument("--variant", type=int, choices=[1, 2], help="SACO-I or SACO-II")


def add_training_options(parser: ArgumentParser) -> None:
    add_descriptor_options(parser)
    parser.add_argument(
        "--classifier", dest="method", choices=METHODS, help=f"by default {Training.method}, or linear for saco"
    )
    parser.add_argument("--prefer", choices=PREFERENCES, help=f"the rule for rejection; default {Training.prefer}")
    parser.add_argument(
        "--precision", type=float, metavar="P", help=f"the target of --prefer precision; default {Training.precision}"
    )
    parser.add_argument("--group-by", metavar="REGEX", help="the part of a file's name that its slide or sample shares")


def add_ignore_classes(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--ignore-classes",
        type=lambda text: [name.strip() for name in text.split(",") if name.strip()],
        action="extend",
        metavar="NAME,...",
        help="classes that are neither learned nor scored, and are not background",
    )


def add_evaluation_options(parser: ArgumentParser) -> None:
    add_ignore_classes(parser)
    add_json(parser)
    parser.add_argument(
        "--report", type=Path, metavar="FILE.html", help="write a page with curves and the worst errors"
    )
    add_overwrite(parser)


def add_error_rates(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--error-rates", type=Path, metavar="FILE.json", help="correct concentrations by this evaluation"
    )


def add_shading_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--flat-field", metavar="FILE|estimate", help="a blank, or estimate one from the sample's stacks"
    )
    parser.add_argument("--dark", type=Path, metavar="FILE", help="a recording without light")


def add_counting_options(parser: ArgumentParser) -> None:
    """Add the options that `analyze` and `monitor` share."""
    add_detection_options(parser)
    add_shading_options(parser)
    parser.add_argument("--background", action="store_true", help="remove the shadows of dust that is out of focus")
    parser.add_argument("--air-per-mm2", type=float, metavar="M3", help="m³ of air per mm² of the sample's surface")
    parser.add_argument("--keep-flagged", action="store_true", help="count stacks regardless of their quality flags")
    parser.add_argument(
        "--tile-voxels",
        type=parse_positive_integer,
        metavar="N",
        help=f"process larger fields in tiles; default {DEFAULT_TILE_VOXELS}",
    )
    add_error_rates(parser)
    add_execution_options(parser)
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    parser.add_argument("--gpus", metavar="all|N,N", help="start one worker for each GPU of this machine")
