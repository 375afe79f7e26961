"""The `fabricant` command. Commands import what they need when they run, which keeps `--help` quick."""

import gc
import io
import json
import os
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, CycloptsError, Parameter

import fabricant
from fabricant.base.errors import InputError
from fabricant.cli.options import Catalogue, Json, Output, Simulation, Site
from fabricant.cli.progress import shown_progress

app = App(
    name="fabricant",
    help="Which network should this GPU cluster have?",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
)

_DEFAULTS = Simulation()
_INTERRUPTED = 130


@app.command(sort_key=0)
def compare(
    *fabrics: str,
    workload: str,
    gpus: int | None = None,
    output: Output = None,
    keys: str | None = None,
    site: Site = None,
    catalogue: Catalogue = None,
    all_families: Annotated[bool, Parameter(name="--all")] = False,
    simulation: Simulation = _DEFAULTS,
    as_json: Json = False,
) -> None:
    """Rank fabrics for a workload by time, cost and power.

    Parameters
    ----------
    fabrics
        Specs or files. Default: the usual candidates.
    workload
        A spec such as train:model=llama3-70b,tp=8,pp=4, or a file.
    gpus
        The size of the cluster.
    output
        Write the report to this HTML file.
    keys
        Keys for every fabric, such as server=a100,switch=25.6T.
    all_families
        Add every family that fits.
    """
    from fabricant.base.specs import split_spec
    from fabricant.report.terminal import show_comparison

    _check_outputs([output], fabrics, workload, site, catalogue)
    with shown_progress() as progress:
        comparison = fabricant.compare(
            *fabrics,
            workload=workload,
            gpus=gpus,
            keys=split_spec(f"--keys:{keys or ''}")[1],
            all_families=all_families,
            site=site,
            catalogue=catalogue,
            progress=progress,
            **simulation.keywords(),
        )
    _print_json(comparison.to_dict()) if as_json else show_comparison(comparison)
    if output:
        fabricant.write_report(comparison, output)
        print(f"\nWrote {output}", file=sys.stderr)


@app.command(sort_key=1)
def describe(fabric: str, /, *, site: Site = None, catalogue: Catalogue = None, as_json: Json = False) -> None:
    """Show a fabric's size, structure, parts and cost.

    Parameters
    ----------
    fabric
        A spec such as zcube:gpus=1024, or a file.
    """
    from fabricant.report.terminal import show_description

    description = fabricant.describe(fabric, site=site, catalogue=catalogue)
    _print_json(description.to_dict()) if as_json else show_description(description)


@app.command(sort_key=2)
def simulate(
    fabric: str,
    /,
    *workloads: str,
    output: Output = None,
    flows: Path | None = None,
    links: Path | None = None,
    telemetry: Path | None = None,
    trace: Path | None = None,
    paths: Path | None = None,
    seeds: int | None = None,
    until: str | None = None,
    catalogue: Catalogue = None,
    simulation: Simulation = _DEFAULTS,
    as_json: Json = False,
) -> None:
    """Run one or more workloads together on a fabric.

    Parameters
    ----------
    fabric
        A spec such as fat-tree:gpus=1024, or a file.
    workloads
        Specs such as allreduce:size=1GiB, or files.
    output
        Write a report with charts to this HTML file.
    flows
        Write every flow, with its finish time, to this CSV file.
    links
        Write every link's totals to this CSV file.
    telemetry
        Write every link's load, queue, marks, trims and pauses over time to this CSV file.
    trace
        Write a trace for Perfetto to this JSON file.
    paths
        Write every connection's paths to this CSV file.
    seeds
        Seeds to show the spread over. Default: 3 for a small hashed run, or else 1.
    until
        Stop the packet engine at this simulated time, such as 2ms.
    """
    from fabricant.analysis.outputs import check_fixed_paths
    from fabricant.formats.table import write_table
    from fabricant.report.terminal import show_result
    from fabricant.routing.policy import Policy

    tables = {"flows": flows, "links": links, "telemetry": telemetry, "paths": paths}
    _check_outputs([output, trace, *tables.values()], fabric, workloads, catalogue)
    if paths and simulation.lb:
        check_fixed_paths(Policy.of(simulation.lb[0], {}))
    sampled = bool(telemetry or ((output or trace) and simulation.engine == "packet"))
    options = {"seeds": seeds, "until": until, "telemetry": sampled, "catalogue": catalogue, **simulation.keywords()}
    with shown_progress() as progress:
        try:
            result = fabricant.simulate(fabric, *workloads, progress=progress, **options)
        except fabricant.Stalled as stalled:
            result = stalled.result
    title = " and ".join(workloads)
    _print_json(result.to_dict()) if as_json else show_result(result, title)
    for name, table in tables.items():
        if table:
            write_table(table, name, getattr(result, name)())
    if trace:
        fabricant.write_trace(result, trace)
    if output:
        fabricant.write_report(result, output, title)
    if result.run.stop == "interrupt":
        sys.exit(_INTERRUPTED)
    if result.run.stop not in (None, "limit"):
        raise fabricant.Stalled(result)


@app.command(sort_key=2.1)
def explain(
    fabric: str,
    /,
    *workloads: str,
    catalogue: Catalogue = None,
    simulation: Simulation = _DEFAULTS,
    as_json: Json = False,
) -> None:
    """Find why workloads are slow, and measure what each remedy would gain.

    Parameters
    ----------
    fabric
        A spec such as fat-tree:gpus=1024, or a file.
    workloads
        Specs such as allreduce:size=1GiB, or files.
    """
    from fabricant.report.terminal import show_explanation

    with shown_progress() as progress:
        found = fabricant.explain(fabric, *workloads, catalogue=catalogue, progress=progress, **simulation.keywords())
    _print_json(found.to_dict()) if as_json else show_explanation(found, " and ".join(workloads))


@app.command(sort_key=2.15)
def calibrate(
    fabric: str,
    /,
    *logs: Path,
    tolerance: str = "15%",
    profile: Path | None = None,
    output: Output = None,
    catalogue: Catalogue = None,
    simulation: Simulation = _DEFAULTS,
    as_json: Json = False,
) -> None:
    """Check nccl-tests logs against what a fabric should give.

    Parameters
    ----------
    fabric
        The fabric that they ran on: a spec or a file.
    logs
        Logs, or folders of them.
    tolerance
        How far below the expected bandwidth a run may be and pass.
    profile
        Write the fitted constants to this YAML file, for --catalogue.
    output
        Write charts of measured against expected to this HTML file.
    """
    from fabricant.report.terminal import show_calibration

    _check_outputs([profile, output], fabric, logs, catalogue)
    options = simulation.keywords()
    if options.pop("placement") != _DEFAULTS.placement:
        raise InputError("calibrate places ranks as each log does, so leave out --placement.")
    with shown_progress() as progress:
        found = fabricant.calibrate(
            fabric, *logs, tolerance=tolerance, catalogue=catalogue, progress=progress, **options
        )
    _print_json(found.to_dict()) if as_json else show_calibration(found)
    if output:
        fabricant.write_report(found, output)
    if profile:
        fabricant.write_profile(found, profile)


@app.command(sort_key=2.2)
def deadlock(
    fabric: str, /, *, lb: str = "ecmp", output: Output = None, catalogue: Catalogue = None, as_json: Json = False
) -> None:
    """Check a lossless fabric's routes for cycles, and assign virtual lanes.

    Parameters
    ----------
    fabric
        A spec such as torus:dims=8x8, or a file.
    lb
        The load balancing whose routes to check.
    output
        Write each link's group and rank, which give the lanes, to this CSV file.
    """
    from fabricant.formats.table import write_table
    from fabricant.report.terminal import show_deadlock

    _check_outputs([output], fabric, catalogue)
    check = fabricant.deadlock(fabric, lb=lb, catalogue=catalogue)
    _print_json(check.to_dict()) if as_json else show_deadlock(check)
    if output:
        write_table(output, "lanes", check.table())


@app.command(sort_key=3)
def export(
    fabric: str,
    /,
    *,
    format: Literal["parts", "cables", "racks", "xlsx"],
    output: Annotated[Path, Parameter(name=["--output", "-o"])],
    site: Site = None,
    catalogue: Catalogue = None,
    as_json: Json = False,
) -> None:
    """Write a parts list, a port-to-port cable sheet or a rack list.

    Parameters
    ----------
    fabric
        A spec such as zcube:gpus=1024, or a file.
    format
        One table, or all three as a workbook.
    output
        A .csv or .xlsx file.
    """
    build = fabricant.export(fabric, format, output, site=site, catalogue=catalogue)
    if as_json:
        _print_json({"path": str(output), "warnings": build.warnings, "assumptions": build.assumptions})
    else:
        print(*(f"Warning: {warning}" for warning in build.warnings), f"Wrote {output}", sep="\n", file=sys.stderr)


@app.command(sort_key=4)
def grow(
    before: str,
    after: str,
    /,
    *,
    output: Output = None,
    site: Site = None,
    catalogue: Catalogue = None,
    as_json: Json = False,
) -> None:
    """Count the cables to move and add between two sizes or designs.

    Parameters
    ----------
    before
        The fabric that stands: a spec or a file.
    after
        The fabric that it is to become.
    output
        Write each change to this .csv or .xlsx file.
    """
    from fabricant.formats.table import write_table
    from fabricant.report.terminal import show_growth

    _check_outputs([output], before, after, site, catalogue)
    growth = fabricant.grow(before, after, site=site, catalogue=catalogue)
    _print_json(growth.to_dict()) if as_json else show_growth(growth)
    if output:
        write_table(output, "changes", growth.changes)


@app.command(sort_key=5)
def designs(
    *,
    radix: int | None = None,
    gpus: int | None = None,
    nic: str | None = None,
    catalogue: Catalogue = None,
    as_json: Json = False,
) -> None:
    """List the Balanced Sparse Trees that a switch can build.

    Parameters
    ----------
    radix
        Ports of a switch. Default: 51.2 Tb/s over the NIC's rate.
    gpus
        Only designs that hold so many.
    nic
        The rate of a NIC and of each port. Default: 400G.
    """
    from fabricant.report.terminal import show_designs

    found = fabricant.designs(radix=radix, gpus=gpus, nic=nic, catalogue=catalogue)
    _print_json(found.to_dict()) if as_json else show_designs(found)


@app.command(sort_key=6)
def model(model: str, /, *, as_json: Json = False) -> None:
    """Show what a model's configuration means.

    Parameters
    ----------
    model
        A preset such as llama3-70b, or a Hugging Face config.json.
    """
    from fabricant.report.terminal import show_model

    loaded = fabricant.model(model)
    _print_json(loaded.to_dict()) if as_json else show_model(loaded)


@app.command(name="list", sort_key=7)
def list_names(*, as_json: Json = False) -> None:
    """Show every family, workload, method, transport, model and server, with keys and examples."""
    from fabricant.report.terminal import show_listing

    _print_json(fabricant.listing()) if as_json else show_listing(fabricant.listing())


def _check_outputs(paths: list[Path | None], *inputs: object) -> None:
    from fabricant.api.loading import files_named
    from fabricant.formats.text import check_writable

    written = [path for path in paths if path]
    if len({path.resolve() for path in written}) < len(written):
        raise InputError("Two outputs name the same file. Give each its own.")
    for path in written:
        check_writable(path, *files_named(*inputs))


def _print_json(facts: dict[str, Any]) -> None:
    print(json.dumps(facts, indent=2, allow_nan=False))
    for warning in facts.get("warnings", ()):
        print(f"Warning: {warning}", file=sys.stderr)


def run() -> None:
    """The entry point. Importing numba makes so many objects that the cycle collector takes a fifth of start-up."""
    gc.set_threshold(500_000)
    main()
    gc.freeze()  # spares the collection at exit


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for a console that lacks µ or →
    try:
        app(arguments, exit_on_error=False, print_error=False, result_action="return_none")
    except (InputError, CycloptsError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python must not flush to it again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
