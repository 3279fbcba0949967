import json
from collections.abc import Mapping
from pathlib import Path
from textwrap import indent
from typing import Annotated, Any

import typer

from gradledger import job as jobs
from gradledger.cli.options import As, Channel, Dir, JobName, Json, connect, show
from gradledger.cli.table_options import Encoding, Sheet
from gradledger.cli.text.columns import columns
from gradledger.terms.units import is_windowed, unit_name

app = typer.Typer(name="job", help="Propose, approve and follow training jobs.", no_args_is_help=True)


@app.command()
def create(
    file: Annotated[Path, typer.Argument(metavar="JOB.yaml")],
    data: Annotated[Path | None, typer.Option(help="Your own data; its header names the features.")] = None,
    encoding: Encoding = "utf-8",
    sheet: Sheet = None,
    dir: Dir = None,
    who: As = None,
    channel: Channel = None,
    as_json: Json = False,
) -> None:
    """Propose a job. It starts once every participant has approved it."""
    with connect(dir, who, channel, anyone=True) as session:
        spec = jobs.create(session, file, data=data, encoding=encoding, sheet=sheet)
    document = {"name": spec.name, "spec_digest": spec.digest, "participants": spec.participants}
    show(document, as_json, f"Created {spec.name}. It awaits the approval of {', '.join(spec.participants)}.")


@app.command()
def approve(
    job: JobName,
    data: Annotated[
        Path | None, typer.Option(help="The file to train on; registered if it is your first.")
    ] = None,
    dataset: Annotated[str | None, typer.Option(help="A registered data set, in place of --data.")] = None,
    test: Annotated[Path | None, typer.Option(help="Held-out rows that are a data set of their own.")] = None,
    rows: Annotated[int | None, typer.Option(help="A count to publish, in place of a noised one.")] = None,
    spec: Annotated[str | None, typer.Option(help="Approve only the spec with this digest.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Only see how your rows fit the job.")] = False,
    dir: Dir = None,
    who: As = None,
    channel: Channel = None,
    as_json: Json = False,
) -> None:
    """Approve a job as an admin, and reserve its privacy budget. Read `job status` first."""
    with connect(dir, who, channel, role="admin") as session:
        terms = jobs.status(session, job)["spec"]
        for name, fact in _trade_offs(terms).items():
            typer.echo(f"note: {name}: {fact}", err=True)
        if check:
            fit = jobs.check(session, job, dataset=dataset, data=data, test=test, spec=spec)
            count = "" if fit.count is None else f", where its exact count is {fit.count:,}"
            show(vars(fit), as_json, f"{job} would draw on {fit.dataset}{count}. Nothing was approved.")
            return
        approval = jobs.approve(session, job, dataset=dataset, data=data, test=test, rows=rows, spec=spec)
    declared = _describe_count(approval.rows, terms)
    text = f"{session.org} approved {job} with the data set {approval.dataset}, declaring {declared}"
    noise = (
        f" (noised, for an epsilon of {approval.count_cost.epsilon:g})" if approval.count_cost.epsilon else ""
    )
    show(approval.model_dump(), as_json, f"{text}{noise}.")


@app.command()
def withdraw(
    job: JobName, dir: Dir = None, who: As = None, channel: Channel = None, as_json: Json = False
) -> None:
    """End your part in a job. Its budget returns if you never began to train it."""
    with connect(dir, who, channel, role="admin") as session:
        jobs.withdraw(session, job)
    show({"job": job, "org": session.org}, as_json, f"{session.org} withdrew from {job}.")


@app.command()
def stop(
    job: JobName,
    after: Annotated[int, typer.Option(metavar="ROUND", help="Not before this round is done.")] = 0,
    dir: Dir = None,
    who: As = None,
    channel: Channel = None,
    as_json: Json = False,
) -> None:
    """Agree to release a running job early. It stops once all its participants have agreed."""
    with connect(dir, who, channel) as session:
        awaited = jobs.stop(session, job, after=after)
    text = (
        f"It awaits {', '.join(awaited)}." if awaited else "All have agreed, so its trainers will release it."
    )
    document = {"job": job, "org": session.org, "after": after, "awaiting": awaited}
    show(document, as_json, f"{session.org} agreed to stop {job}. {text}")


@app.command()
def free(
    job: JobName,
    to: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Move what an audit needs to this folder.")
    ] = None,
    dir: Dir = None,
    who: As = None,
    channel: Channel = None,
    as_json: Json = False,
) -> None:
    """Free a finished job's disk. Nothing that an audit needs is deleted."""
    with connect(dir, who, channel) as session:
        freed = jobs.free(session, job, to=to)
    lines = [f"Deleted {freed.deleted:,} bytes of {job}."]
    if freed.moved:
        lines.append(f"Moved {freed.moved:,} bytes to {to}, from where they are still served.")
    if freed.kept:
        lines.append(f"Kept {freed.kept:,} bytes that an audit needs. --to moves them to another disk.")
    show({"job": job, **vars(freed)}, as_json, "\n".join(lines))


@app.command()
def status(
    job: JobName, dir: Dir = None, who: As = None, channel: Channel = None, as_json: Json = False
) -> None:
    """Show a job's terms, approvals, progress and release."""
    with connect(dir, who, channel, anyone=True) as session:
        standing = jobs.status(session, job)
    show(standing, as_json, lambda: _describe(standing))


@app.command("list")
def list_jobs(dir: Dir = None, who: As = None, channel: Channel = None, as_json: Json = False) -> None:
    """List the channel's jobs."""
    with connect(dir, who, channel, anyone=True) as session:
        found = jobs.list_jobs(session)
    show({"jobs": found}, as_json, "\n".join(map(_headline, found)) or "There are no jobs yet.")


def _headline(job: Mapping[str, Any]) -> str:
    return f"{job['name']}: {job['state']}, round {job['round']} of {job['rounds']}"


def _describe_privacy(spec: dict[str, Any]) -> str:
    if (privacy := spec["privacy"]) is None:
        return "OFF: updates can give rows away"
    epsilon, delta = privacy["epsilon_e6"] / 1e6, privacy["delta_e12"] / 1e12
    unit = unit_name(privacy["unit"], is_windowed(spec["settings"]))
    return f"epsilon {epsilon:g} per {unit}, delta {delta:g}"


def _describe_count(count: int, spec: dict[str, Any]) -> str:
    unit = spec["privacy"]["unit"] if spec["privacy"] else "row"
    counted = "people" if unit == "person" else f"{unit_name(unit, is_windowed(spec['settings']))}s"
    return f"{count:,} {counted}"


def _describe_scores(scores: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in scores.items())


def _describe_section(section: object) -> str:
    """Without the fields that are not set, among which an admin would have to look for the terms."""
    if isinstance(section, dict):
        section = {key: value for key, value in section.items() if value not in (None, [], {})}
    return json.dumps(section)


def _trade_offs(spec: dict[str, Any]) -> dict[str, str]:
    if spec["algorithm"] != "secure-sum":
        return {}
    from gradledger.cli.text.secure_sum import trade_offs

    return trade_offs(spec)


def _describe(job: Mapping[str, Any]) -> str:
    spec = job["spec"]
    facts = {
        "spec": job["spec_digest"],
        "privacy": _describe_privacy(spec),
        "algorithm": spec["algorithm"],
        **_trade_offs(spec),
        "compression": spec.get("compression"),
        "quorum": f"{spec['quorum']}, with a deadline of {spec['deadline_ms'] / 1000:g} s",
        "auditors": ", ".join(spec["auditors"]) or "none",
        "retention": spec["retention"],
        "start from": spec["start_from"],
        "frozen": spec.get("frozen")
        and f"{len(spec['frozen']['tensors']):,} tensors, {spec['frozen']['digest']}",
        "local": ", ".join(spec.get("local", ())),
        **{name: value and _describe_section(value) for name, value in spec["settings"].items()},
        "release": job["release"] and f"{job['release']['model']} from {', '.join(job['release']['finals'])}",
        "evaluation": _describe_scores(job["evaluation"]),
    }
    rows = [(name, value) for name, value in facts.items() if value]
    for org in job["participants"]:
        steps = {"withdrawn": "withdrawals", "co-signed": "cosignatures", "approved": "approvals"}
        step = next((word for word, field in steps.items() if org in job[field]), "has not approved")
        approval = job["approvals"].get(org)
        declared = f"; declares {_describe_count(approval['rows'], spec)}" if approval else ""
        rows.append((org, f"{step}{declared}; neighbours: {', '.join(spec['graph'][org])}"))
        if asked := job["stops"].get(org):
            rows.append(
                ("", f"agrees to stop after round {asked['after']}" if asked["after"] else "agrees to stop")
            )
        if evaluation := job["evaluations"].get(org):
            rows.append(("", f"scores the release at {_describe_scores(evaluation['metrics'])}"))
    return "\n".join([_headline(job), indent(columns(*rows), "  ")])
