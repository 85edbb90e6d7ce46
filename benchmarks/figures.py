"""Writes the tables of docs/speed.md and their chart from pytest-benchmark's JSON.

`python -m benchmarks.figures FILE... [--keep]`. Runs with a GPU replace the GPU's figures, and others the CPU's.
A later file replaces a workload of an earlier one together with its peers, so no ratio is taken between two runs.
"""

import argparse
import html
import json
import math
import re
from collections import defaultdict
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"
ANNOTATION_FORMATS = {"found": "finds {:.0%}", "f1": "F1 {:.3f}", "error_um": "error {:.2f} µm"}
DEFAULT_SECTION = "Workloads"
KERNEL_SECTION = "Kernels"
WORKLOAD_HEADER = ("Work", "Time", "Peer or *baseline*", "Ratio")
KERNEL_HEADER = ("Kernel", "Time", "Over stock CuPy", "Over `cpu_fallback`", "Of a copy's bandwidth")
COPY_WORKLOAD = "Kernel baseline: a copy on the device"
SPEED_UP_PATTERN = re.compile(r"\*\*([\d,.]+)×")


def format_number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_duration(case):
    seconds = case["seconds"]
    value, unit = next(
        (seconds / size, unit)
        for size, unit in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"))
        if seconds >= size or unit == "µs"
    )
    notes = [template.format(case[key]) for key, template in ANNOTATION_FORMATS.items() if key in case]
    return ", ".join([f"{format_number(value)} {unit}", *notes])


def render_chart(ratios):
    """A bar for each speed-up, on a logarithmic axis."""

    def get_x(ratio):
        return 470 + 110 * math.log10(ratio)

    def render_text(left, top, content, anchor):
        return f'<text x="{left:.0f}" y="{top}" text-anchor="{anchor}">{html.escape(content)}</text>'

    def render_line(path, colour, width):
        return f'<path d="{path}" stroke="{colour}" stroke-width="{width}"/>'

    height, parts = 24 * len(ratios), ['<rect x="-100" width="100%" height="100%" fill="#fff"/>']
    for tick in (1, 10, 100, 1000):
        parts += [
            render_line(f"M{get_x(tick):.0f} 4v{height}", "#ccd2da", 1),
            render_text(get_x(tick), height + 20, f"{tick}×", "middle"),
        ]
    for row, (work, ratio) in enumerate(ratios.items()):
        parts += [
            render_text(420, 24 * row + 20, work.replace("`", "").partition(" (")[0], "end"),
            render_line(
                f"M{get_x(1):.0f} {24 * row + 16}H{get_x(ratio):.0f}", "#0a7d62" if ratio >= 1 else "#b4500b", 15
            ),
            render_text(get_x(max(ratio, 1)) + 6, 24 * row + 20, f"{ratio:.{1 if ratio < 10 else 0}f}×", "start"),
        ]
    style = f'viewBox="-100 0 960 {height + 30}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {style}>', *parts, "</svg>\n"])


def build_workload_row(cases, contender):
    """Return the cells after the title. On a GPU, the CPU backend on the same server is one of the peers."""
    case = cases[contender]
    references = [other for other in cases.values() if other["peer"]]
    if contender == "cuda" and "cpu" in cases:
        references.append(cases["cpu"] | {"who": "the CPU backend", "peer": True})
    if "reference" in case:
        references.append(case["reference"])
    texts = []
    ratios = []
    if peers := [reference for reference in references if reference["peer"]]:
        texts += [f"{peer['who']} {format_duration(peer)}" for peer in peers]
        speed_up = min(peer["seconds"] for peer in peers) / case["seconds"]
        ratios.append(f"**{format_number(speed_up)}× as fast**")
    for baseline in references:
        if not baseline["peer"]:
            texts.append(f"*{baseline['who']} {format_duration(baseline)}*")
            ratios.append(f"*{format_number(case['seconds'] / baseline['seconds'])} baselines*")
    return [format_duration(case), "; ".join(texts), "; ".join(ratios)]


def build_kernel_row(cases, copy_case):
    case = cases["cuda"]
    stock_ratio, reference_ratio = (
        format_number(cases[peer]["seconds"] / case["seconds"]) for peer in ("stock CuPy", "`cpu_fallback`")
    )
    bandwidth = copy_case["bytes"] / copy_case["seconds"]
    bandwidth_text = f"{case['bytes'] / case['seconds'] / bandwidth:.0%} of {bandwidth / 1e12:.1f} TB/s"
    return [format_duration(case), f"**{stock_ratio}×**", f"{reference_ratio}×", bandwidth_text]


def build_rows(run):
    """Return the cells of each row that `run` timed, by (section, title)."""
    cases_by_work = defaultdict(dict)
    for case in run["benchmarks"]:
        notes = case["extra_info"]
        cases_by_work[case["group"]][notes["who"]] = notes | {"seconds": case["stats"]["median"] / notes["each"]}
    contender = "cuda" if "gpu" in run else "cpu"
    rows = {}
    for work, cases in cases_by_work.items():
        if contender not in cases or work == COPY_WORKLOAD:
            continue
        if not work.startswith("Kernel `"):
            rows[cases[contender].get("section", DEFAULT_SECTION), work] = build_workload_row(cases, contender)
        elif COPY_WORKLOAD in cases_by_work:  # an interrupted run lacks it
            copy_case = cases_by_work[COPY_WORKLOAD]["cuda"]
            rows[KERNEL_SECTION, work.removeprefix("Kernel ")] = build_kernel_row(cases, copy_case)
    return rows


def describe_hardware(run):
    machine = run["machine_info"]
    host = f"{machine['cpu']['count']} cores of an {machine['cpu']['brand_raw']}, Python {machine['python_version']}"
    return f"Measured on an {run['gpu']} with {host}." if "gpu" in run else f"Measured on {host}."


def render_tables(rows):
    lines = []
    sections = dict.fromkeys(section for section, _ in rows)
    for section in sorted(sections, key=lambda section: section != DEFAULT_SECTION):
        header = KERNEL_HEADER if section == KERNEL_SECTION else WORKLOAD_HEADER
        body = [(title, *cells) for (row_section, title), cells in rows.items() if row_section == section]
        alignment = ["---"] + ["--:"] * (len(header) - 1)
        lines += ["", f"### {section}", "", *(f"| {' | '.join(cells)} |" for cells in (header, alignment, *body))]
    return lines


def parse_tables(text):
    """Return the rows that `render_tables` wrote."""
    rows = {}
    for table in text.split("\n### ")[1:]:
        section, _, _, _, *lines = table.strip().splitlines()
        for line in lines:
            title, *cells = (cell.strip() for cell in line.split("|")[1:-1])
            rows[section, title] = cells
    return rows


def write_figures(paths, keep=False, docs_directory=DOCS_DIRECTORY):
    runs = [json.loads(Path(path).read_text()) for path in paths]
    backend = "gpu" if "gpu" in runs[0] else "cpu"
    page = docs_directory / "speed.md"
    page_text = page.read_text("utf-8")
    start, end = re.search(rf"<!-- {backend} -->\n(.*)<!-- /{backend} -->", page_text, re.DOTALL).span(1)
    rows = parse_tables(page_text[start:end]) if keep else {}
    hardware = {describe_hardware(run) for run in runs}
    if rows:
        hardware.add(page_text[start:end].partition("\n")[0])
    if len(hardware) > 1:
        raise SystemExit(f"Figures of different hardware cannot be merged: {' '.join(sorted(hardware))}")
    for run in runs:
        rows |= build_rows(run)
    page.write_text(page_text[:start] + "\n".join([*hardware, *render_tables(rows), page_text[end:]]), "utf-8")

    ratios = {
        title: float(match[1].replace(",", ""))
        for (section, title), cells in rows.items()
        if section in (DEFAULT_SECTION, KERNEL_SECTION) and (match := SPEED_UP_PATTERN.search(" ".join(cells)))
    }
    (docs_directory / f"pictures/speed-{backend}.svg").write_text(render_chart(ratios), "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", metavar="FILE")
    parser.add_argument("--keep", action="store_true", help="keep the page's rows that no FILE timed")
    write_figures(**vars(parser.parse_args()))
