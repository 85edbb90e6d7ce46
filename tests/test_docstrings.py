"""Every public name has a valid numpydoc docstring, and its examples run."""

import doctest
import inspect

import numpy as np
import pytest

import gpuinvariants as gi
from docs.api_index import list_public_objects

validate = pytest.importorskip("numpydoc.validate").validate  # a GPU server may lack it

# Optional sections: the extended summary and "See Also". Summaries may start on the line of the opening quotes.
IGNORED_CHECKS = {"ES01", "SA01", "GL01"}
EXAMPLES_CHECK = "EX01"


PUBLIC_OBJECTS = list_public_objects()


def list_documented_methods(value):
    """The public methods that a class of this package defines. An override inherits its base class's docstring."""
    members = vars(value) if inspect.isclass(value) else {}
    return [
        name
        for name, member in members.items()
        if (inspect.isfunction(member) or isinstance(member, classmethod | staticmethod))
        and member.__module__.startswith("gpuinvariants")
        and not name.startswith("_")
        and not getattr(member, "__override__", False)
    ]


def find_docstring_errors(path, ignored_checks):
    return [f"{path}: {code} {text}" for code, text in validate(path)["errors"] if code not in ignored_checks]


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_follows_numpydoc(name):
    errors = find_docstring_errors(f"gpuinvariants.{name}", IGNORED_CHECKS)
    for method_name in list_documented_methods(PUBLIC_OBJECTS[name]):
        errors += find_docstring_errors(f"gpuinvariants.{name}.{method_name}", IGNORED_CHECKS | {EXAMPLES_CHECK})
    assert not errors, "\n".join(errors)


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_examples_run(name, grains, sample, model_file, tmp_path, monkeypatch):
    """Examples see `gi`, `np`, and the files that `gpuinvariants demo --out demo` writes for training and analysis."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demo").mkdir()
    for link_name, target in {"grains": grains, "sample": sample, "demo.model": model_file}.items():
        (tmp_path / "demo" / link_name).symlink_to(target)

    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for example in doctest.DocTestFinder().find(PUBLIC_OBJECTS[name], name, globs={"gi": gi, "np": np}):
        runner.run(example)
    assert runner.tries > 0
    assert runner.failures == 0
