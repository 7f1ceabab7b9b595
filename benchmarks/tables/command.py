"""Draws sets of prompts with each method on real ComfyUI servers, scores them, and writes the paper's table.

Run it again with the same options to resume. With no options it runs on the miniature, with its own prompts.
"""

from __future__ import annotations

import argparse
import contextlib
import signal
import sys
from pathlib import Path

from ...core.errors import SamecastError
from ...dev.client import Client
from ...dev.server import running_server
from ...miniature.studio import SAMPLING, SIDE
from .prompts import check_sets, miniature_sets, read_sets
from .results import score_all, write_contact_sheets, write_table
from .runner import METHODS, Conditions, draw_all
from .scorers import Scorers
from .scoring import Scoring


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run.py tables", description=__doc__)
    parser.add_argument("--prompts", type=Path, help="ConsiStory+'s YAML file")
    parser.add_argument("--checkpoint", help="an SDXL file or, with --server, its name on the servers")
    parser.add_argument("--server", action="append", metavar="URL", help="once for each; without it, one is started")
    parser.add_argument("--output", type=Path, default=Path("output/tables"))
    parser.add_argument("--sets", type=int, help="only this many, spread evenly through the file")
    parser.add_argument(
        "--methods", nargs="+", choices=METHODS, default=list(METHODS), metavar="METHOD", help="of: %(choices)s"
    )
    parser.add_argument("--measures", nargs="+", metavar="MEASURE", help="the table's columns; without it, all")
    parser.add_argument("--size", type=int, help="1024, or 256 on the miniature")
    parser.add_argument("--cfg", type=float, help="5, or 3 on the miniature")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--seed", type=int, default=42)
    return parser.parse_args(arguments)


def reproduce(options: argparse.Namespace) -> str:
    sets = read_sets(options.prompts) if options.prompts else miniature_sets()
    check_sets(sets)
    total = sum(len(prompts.settings) for prompts in sets)
    print(f"Found the subject's tokens in all {total} prompts of {len(sets)} sets.")
    count = max(min(options.sets or len(sets), len(sets)), 1)
    sets = [sets[nth * len(sets) // count] for nth in range(count)]
    real = options.checkpoint is not None
    known = list(Scorers(not real, options.output).all)
    if unknown := set(options.measures or ()) - set(known):
        raise SamecastError(f"{unknown.pop()} is no measure, so choose from {', '.join(known)}.")
    local = Path(options.checkpoint) if real and not options.server else None
    if local and not local.is_file():
        raise SamecastError(f"{local} is not a file, so give the checkpoint's path, or name it on a --server.")

    scoring = Scoring(options.measures or known, not real, str(options.output / "weights"))
    # A model that does not load should not wait behind hours of drawing.
    scoring.run()

    size, cfg = options.size or (1024 if real else SIDE), options.cfg or (5.0 if real else SAMPLING["cfg"])
    conditions = Conditions(local.name if local else options.checkpoint, size, options.steps, cfg, options.seed)
    with contextlib.ExitStack() as stack:
        clients = [Client(url) for url in options.server or ()]
        clients = clients or [stack.enter_context(running_server(local.parent if local else None))]
        draw_all(clients, options.methods, sets, conditions, options.output)
    scores = score_all(options.output, options.methods, sets, scoring)
    write_contact_sheets(options.output, options.methods, sets)
    return write_table(options.output, scores, known, len(sets), conditions)


def main() -> None:
    # Treat SIGTERM as Ctrl+C, so that a server which was started here is stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        print(reproduce(parse()))
    except (SamecastError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Stopped. Run the same command again to resume.")
