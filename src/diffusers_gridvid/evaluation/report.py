"""An evaluation's results as tables that a person can read, in the terminal and on a page beside the videos."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import jinja2

from ..media.files import replacing
from .metrics import (
    DISTANCE_METRICS,
    IN_BETWEEN_METHODS,
    IN_BETWEEN_METRICS,
    PICTURE_METRICS,
    TEXT_METRICS,
    VAE_METRICS,
    Metric,
)
from .output import Results

Scores = Mapping[str, float]
_TEXT_WIDTH = 110


@dataclass
class Table:
    title: str
    about: str
    columns: list[str]
    rows: list[tuple[Metric, list[str]]]


def write_page(template: str, path: Path, **values: object) -> None:
    """A page that works from its folder, with no server."""
    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    page = jinja2.Environment(loader=loader, autoescape=True).get_template(template).render(**values)
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def write_report(results: Results, judge_metrics: Mapping[str, Metric], path: Path) -> None:
    write_page(
        "report.html",
        path,
        **results,
        title=_title(results),
        about=_about(results),
        tables=_tables(results, judge_metrics),
        reasons=_reasons(results),
        metrics={**judge_metrics, **TEXT_METRICS, **PICTURE_METRICS},
    )


def as_text(results: Results, judge_metrics: Mapping[str, Metric]) -> str:
    lines = [_title(results), _about(results)]
    for table in _tables(results, judge_metrics):
        label_width = max(len(metric.label) for metric, _ in table.rows)
        rows = [("", table.columns, ""), *((metric.label, cells, metric.hint) for metric, cells in table.rows)]
        widths = [max(len(cells[column]) for _, cells, _ in rows) for column in range(len(table.columns))]
        lines += ["", *textwrap.wrap(f"{table.title}. {table.about}", _TEXT_WIDTH)]
        for label, cells, hint in rows:
            figures = "  ".join(map(str.rjust, cells, widths, strict=True))
            lines.append(f"  {label:{label_width}}  {figures}  {hint}".rstrip())
    lines.append("")
    lines += [f"Not run: {metrics}: {reason}" for reason, metrics in _reasons(results).items()]
    lines += [note for note in results.get("notes", []) if not note.startswith("Skipped")]  # Those were printed.
    return "\n".join(lines)


def _title(results: Results) -> str:
    settings = results["settings"]
    return f"Evaluation of {settings.get('model') or settings.get('videos') or 'a checkpoint'}"


def _about(results: Results) -> str:
    settings = results["settings"]
    about = f"Videos: {settings['count']}. References: {settings['reference_count'] or 'none'}."
    if "size" in settings:
        about += f" All are read as {settings['frames']} frames of {settings['size']} at {settings['fps']:g} fps."
    for key, label in (("preset", "Preset"), ("in_betweens", "In-betweens")):
        if key in settings:
            about += f" {label}: {settings[key]}."
    return about


def _tables(results: Results, judge_metrics: Mapping[str, Metric]) -> list[Table]:
    scores = results["scores"]
    ours = {"Videos": scores}
    both = {**ours, "References": results["reference_scores"]}
    by_method = {
        title: {name: scores[key] for name in IN_BETWEEN_METRICS if (key := f"{name}_{method}") in scores}
        for method, title in IN_BETWEEN_METHODS.items()
    }
    in_betweens = (
        f"On {scores.get('in_between_clips', 0):.0f} of the references, every ninth frame is given and the rest are "
        "drawn. The coarse rows score only every third of those; for the fine rows, every third frame is given. "
        "Cross-fade and FFmpeg's minterpolate are baselines."
    )
    tables = [
        _table("The judge", "It reads each video without knowing its prompt.", judge_metrics, ours),
        _table("Agreement with the text", "Each video is matched against every caption.", TEXT_METRICS, both),
        _table("Picture and motion", "Means over the videos.", PICTURE_METRICS, both),
        _table("Distance from the references", "Compare only runs of the same counts.", DISTANCE_METRICS, ours),
        _table("In-betweens from true frames", in_betweens, IN_BETWEEN_METRICS, by_method),
        _table(
            "The VAE alone", "True frames, encoded and decoded: the limit for diffusion.", VAE_METRICS, {"VAE": scores}
        ),
    ]
    return [table for table in tables if table.rows]


def _table(title: str, about: str, metrics: Mapping[str, Metric], columns: Mapping[str, Scores]) -> Table:
    """Without the rows and columns that would be empty."""
    filled = {heading: scores for heading, scores in columns.items() if scores.keys() & metrics.keys()}
    rows = [
        (metric, [format(scores[name], metric.form) if name in scores else "" for scores in filled.values()])
        for name, metric in metrics.items()
    ]
    return Table(title, about, list(filled), [(metric, cells) for metric, cells in rows if any(cells)])


def _reasons(results: Results) -> dict[str, str]:
    """Each reason for not running a metric, with the metrics that it stopped."""
    known = TEXT_METRICS | PICTURE_METRICS | DISTANCE_METRICS
    stopped: dict[str, list[str]] = {}
    for name, reason in results["not_run"].items():
        stopped.setdefault(reason, []).append("In-betweens" if name == "in_betweens" else known[name].label)
    return {reason: "; ".join(labels) for reason, labels in stopped.items()}
