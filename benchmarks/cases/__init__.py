"""A benchmark case for each public function. A table maps the function's name below `gi` to `make_case(inputs)`.

Text after the name, such as ` (threshold)`, distinguishes a second case of one function.
"""

from benchmarks.cases import corrections, haar, learning, saco, simulation, stages, workflows

CASES_BY_SECTION = {
    "Functions: workflows": workflows.CASES,
    "Functions: images and stages": stages.CASES,
    "Functions: models and learning": learning.CASES,
    "Functions: corrections": corrections.CASES,
    "Functions: Haar integrals": haar.CASES,
    "Functions: SACO": saco.CASES,
    "Functions: simulation": simulation.CASES,
}
