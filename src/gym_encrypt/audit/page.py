"""A report as one self-contained HTML page."""

import base64
import io
from collections.abc import Iterable
from html import escape

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from gym_encrypt.audit.copying.chart import draw_curves
from gym_encrypt.audit.copying.measurements import SOURCES
from gym_encrypt.audit.copying.report import CAVEAT as COPY_CAVEAT
from gym_encrypt.audit.copying.report import CopyReport
from gym_encrypt.audit.findings import CAVEAT, COLUMNS, AuditReport, Measure

_STYLE = """body { font: 15px/1.5 sans-serif; max-width: 68em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; display: block; overflow-x: auto }
td, th { padding: .3em .7em; text-align: left; border-bottom: 1px solid #ccc }
td:not(:last-child), th { white-space: nowrap }
.leak { background: #fde3d6 } img { max-width: 100% } code { overflow-wrap: anywhere }"""


def _image(figure: Figure, description: str) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="png", metadata={"Software": None})
    encoded = base64.b64encode(file.getvalue()).decode()
    return f'<img alt="{description}" src="data:image/png;base64,{encoded}">'


def _shares(measures: list[Measure]) -> str:
    figure = Figure((9, 2.8), layout="constrained")
    rows = np.arange(len(measures))
    axes = figure.subplots()
    axes.barh(rows - 0.2, [measure.value for measure in measures], 0.4, label="real observations")
    axes.barh(
        rows + 0.2, [measure.control or 0 for measure in measures], 0.4, label="a constant", color="0.7"
    )
    axes.hlines(rows - 0.2, *zip(*(measure.interval for measure in measures), strict=True), color="black")
    axes.set(yticks=rows, yticklabels=[measure.name for measure in measures], xlim=(0, 1), xlabel="share")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=2)
    return _image(figure, "Each share, for real observations and for a constant")


def _samples(report: AuditReport) -> str:
    figure = Figure((9, 3.5), layout="constrained")
    titles = "Real observations", "Encryptions of a constant"
    for axes, sample, title in zip(figure.subplots(1, 2), report.samples, titles, strict=True):
        axes.imshow(sample, cmap="gray", vmin=0, vmax=255, aspect="auto", interpolation="nearest")
        axes.set(title=title, xlabel="byte", ylabel="step")
    return _image(figure, "The bytes that the provider gets, one observation per row")


def _row(tag: str, cells: Iterable[str], leak: bool = False) -> str:
    content = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells)
    return f'<tr class="leak">{content}</tr>' if leak else f"<tr>{content}</tr>"


def _pictures(report: AuditReport) -> str:
    """The section on observations, if any measure compared them with a constant."""
    compared = [measure for measure in report.measures if measure.control is not None]
    if not compared:
        return ""
    return f"""<h2>Real observations beside a constant</h2>
<p>Under a sound cipher hardly anything repeats, each pair of bars has one length, and the two pictures look
alike.</p>
{_shares(compared)}
{_samples(report)}"""


def _leakage(report: AuditReport) -> str:
    rows = "\n".join(_row("td", measure.cells(), measure.leak) for measure in report.measures)
    return f"""<p><code>{escape(report.env)}</code>, {report.steps:,} observations under random actions.</p>
<p><strong>{escape(report.verdict)}</strong> {CAVEAT}</p>
<table>{_row("th", COLUMNS)}
{rows}</table>
{_pictures(report)}"""


def _copying(report: CopyReport) -> str:
    first, *others = map(escape, report.findings)
    paragraphs = "\n".join(f"<p>{text}</p>" for text in [f"<strong>{first}</strong>", *others, COPY_CAVEAT])
    columns, cells = report.table()
    rows = "\n".join(_row("td", row) for row in cells)
    sources = "\n".join(_row("td", [source, SOURCES[source]]) for source in report.sources)
    return f"""<p><code>{escape(report.policy)}</code> on <code>{escape(report.env)}</code>.</p>
{paragraphs}
<h2>Copies by their number of queries</h2>
{_image(draw_curves(report), "Agreement and return against the number of queries")}
<p>{escape(" ".join(report.notes))}</p>
<table>{_row("th", columns)}
{rows}</table>
<h2>Where the queries come from</h2>
<table>{sources}</table>"""


def to_html(report: AuditReport | CopyReport) -> str:
    """A page that loads nothing, and shows no weight and no byte that the provider lacks.

    Args:
        report: The result of :func:`audit` or of :func:`audit_policy`.
    """
    if isinstance(report, CopyReport):
        return _page("Copying audit", _copying(report))
    return _page("Leakage audit", _leakage(report))


def _page(title: str, body: str) -> str:
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title><style>{_STYLE}</style>
<h1>{title}</h1>
{body}
</html>
"""
