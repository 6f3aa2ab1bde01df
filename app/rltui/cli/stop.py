"""rltui stop RUN"""

import sys
from argparse import ArgumentParser, Namespace

from rltui.cli.options import add_run, host_of
from rltui.console import run_lines
from rltui.console.exit_status import Exit
from rltui.console.printer import REMARK, Printer
from rltui.console.watching import follow
from rltui.hosts.base import Host, address_of
from rltui.hosts.connect import locate_runs, stop_runs
from rltui.text import command_line, one_line, plural
from rltui_engine.runs.folder import EVENTS_FILE
from rltui_engine.runs.follow import Follower
from rltui_engine.runs.state import RunState

TAIL_BYTES = 1 << 18  # only the ending matters here, and a long run's events are large


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--now", action="store_true", help="don't wait for a checkpoint")


def run(args: Namespace) -> int:
    located = locate_runs([args.run], host_of(args), args.remote_command, sweeps=True)
    host, live = located[0][0], [name for host, name in located if host.is_live(name)]
    if not live:
        print(f"{one_line(located[0][1] if len(located) == 1 else args.run)} is not running.")
        return Exit.DONE
    stop_runs(host, live, args.now)
    name, *waiting = live
    if waiting:
        print(f"Stopping {one_line(name)}, and the {plural(len(waiting), 'run')} after it.")
    try:
        state = _wait_for_end(host, name)
    except KeyboardInterrupt:
        now = command_line("stop", address_of(host, name), "--now")
        print(f"{one_line(name)} is still stopping. To skip the checkpoint: {now}", file=sys.stderr)
        return Exit.INTERRUPTED
    out = Printer(sys.stdout)
    out.print(*run_lines.ending_lines(state, out))
    out.print(*run_lines.next_steps(state, address_of(host, name), out.width))
    return Exit.FAILED if state.failure else Exit.DONE


def _wait_for_end(host: Host, name: str) -> RunState:
    size = host.files(name, ".").get(EVENTS_FILE, 0)
    follower, state = Follower(host, name, max(0, size - TAIL_BYTES)), RunState()
    with Printer(sys.stderr, "stopping") as line:
        for events in follow(follower, lambda text: line.print(*line.paragraph(text, REMARK)), host.name):
            state.apply_all(events)
            if follower.caught_up and state.phase:
                line.show_status(f"stopping · {run_lines.progress(state.phase, state.last_time, bar=True)}")
    return state
