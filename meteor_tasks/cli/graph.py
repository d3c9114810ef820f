"""`meteor graph`."""

from pathlib import Path

import click

from meteor_tasks.cli.common import FILE, Command, format_option, print_json, table


@click.command(cls=Command)
@click.argument("files", nargs=-1, required=True, type=FILE, metavar="FILE...")
@click.option("--urn", help="Show what is upstream and downstream of this entity.")
@format_option("text", "tree", "json", "mermaid", "dot")
def graph(files: tuple[Path, ...], urn: str | None, format: str) -> None:
    """Count the entities and edges in NDJSON output, and list the edges whose target is missing."""
    from meteor_tasks.graph import drawing
    from meteor_tasks.graph.model import read_graph

    if not urn and format not in ("text", "json"):
        raise click.UsageError(f"--format {format} needs --urn")
    whole = read_graph(files)
    if urn:
        lineage = whole.lineage(urn)
        if format == "json":
            print_json({"urn": urn, "upstream": lineage.upstream, "downstream": lineage.downstream})
        else:
            draw = {"mermaid": drawing.mermaid, "dot": drawing.dot}.get(format, drawing.tree)
            click.echo("\n".join(draw(lineage)))
        return
    missing = whole.missing()
    if format == "json":
        edges = [edge._asdict() for edge in missing]
        print_json({"entities": whole.entity_types(), "edges": whole.edge_types(), "missing": edges})
        return
    click.echo(table(["ENTITY TYPE", "COUNT"], whole.entity_types().items()) + "\n")
    click.echo(table(["EDGE TYPE", "COUNT"], whole.edge_types().items()) + "\n")
    click.echo(table(["FROM", "EDGE", "MISSING TARGET"], missing) if missing else "No edge has a missing target.")
