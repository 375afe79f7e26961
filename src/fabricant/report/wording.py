"""Sentences and table cells that the terminal and the page share."""

from dataclasses import astuple

from fabricant.analysis.explanation import Breakdown
from fabricant.base.units import format_seconds, format_usd, format_watts
from fabricant.planning.comparison import CLOSE, Candidate, Comparison, Outcome

BREAKDOWN_PARTS = ("Compute", "Bubble", "TP", "PP", "DP")


def policy_title(comparison: Comparison) -> str:
    return "ECMP" if comparison.policy.hashed else "Sprayed"


def modes(comparison: Comparison, candidate: Candidate) -> list[tuple[str, Outcome]]:
    return [(policy_title(comparison), candidate.main), ("Hashed", candidate.hashed)]


def gap(time_s: float, best_s: float) -> str:
    """How much slower than the best."""
    share = time_s / best_s - 1 if best_s else 0.0
    if share < 0.0005:
        return "best" if share < 1e-9 else "<0.1%"
    return f"+{share:.1%}" if share < 1 else f"{share + 1:.3g}x"


def spread(times_s: tuple[float, ...]) -> str:
    return f"{format_seconds(min(times_s))} to {format_seconds(max(times_s))} over {len(times_s)} seeds"


def breakdown_cells(breakdown: Breakdown) -> list[str]:
    return [format_seconds(part_s) for part_s in astuple(breakdown)]


def ranking(comparison: Comparison) -> tuple[list[str], list[list[str]]]:
    """The ranked table's headings and rows."""
    best_s, best_hashed_s = comparison.fabrics[0].time_s, min(c.time_hashed_s for c in comparison.fabrics)
    rows = [
        [
            candidate.name,
            *(format_seconds(candidate.time_s), gap(candidate.time_s, best_s)),
            *(format_seconds(candidate.time_hashed_s), gap(candidate.time_hashed_s, best_hashed_s)),
            *(format_usd(candidate.cost_usd), format_watts(candidate.power_w)),
            *(f"{candidate.row()[count]:,}" for count in ("switches", "links", "optics")),
        ]
        for candidate in comparison.fabrics
    ]
    return [
        "Fabric",
        policy_title(comparison),
        "Gap",
        "Hashed",
        "Gap",
        "Cost",
        "Power",
        "Switches",
        "Cables",
        "Optics",
    ], rows


def verdict(comparison: Comparison) -> list[str]:
    best, fastest = comparison.best_buy(), comparison.fabrics[0]
    each = " a step" if best.step else ""
    if len(comparison.fabrics) == 1:
        return [f"{best.name} takes {format_seconds(best.time_s)}{each} and costs {format_usd(best.cost_usd)}."]
    how = "With ECMP" if comparison.policy.hashed else "With spraying"
    sentences = [
        f"{how}, {best.name} is the cheapest fabric within {CLOSE:.0%} of the fastest: "
        f"{format_seconds(best.time_s)}{each} for {format_usd(best.cost_usd)}."
    ]
    if best is not fastest:
        sentences.append(
            f"The fastest, {fastest.name}, saves {1 - fastest.time_s / best.time_s:.2%} of the time for "
            f"{format_usd(fastest.cost_usd - best.cost_usd)} more."
        )
    hashed = comparison.best_buy(hashed=True)
    choice = (
        "the choice is the same"
        if hashed is best
        else f"the choice is {hashed.name}, for {format_usd(hashed.cost_usd)}"
    )
    return [*sentences, f"With hashing {choice}, at {format_seconds(hashed.time_hashed_s)}."]
