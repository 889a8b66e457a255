"""The tenure command: its arguments, and how its errors reach the user."""

import argparse
import signal
import sys

from tenure import _core
from tenure._cli.info import info
from tenure._cli.output import CommandError, say
from tenure._cli.replay import replay
from tenure._cli.run import die_by, run

_ORDERS = {
    "trim": "make a process give its idle device memory back",
    "pause": "move a process's device memory to the host, and hold its GPU calls",
    "resume": "bring a paused process's memory back",
}
_METRICS_PORT = 9478
_HIGHEST_PORT = 65535


def main() -> int:
    arguments = _parse(sys.argv[1:])
    try:
        if arguments.command == "run":
            return run(
                arguments.program,
                arguments.output,
                arguments.check,
                arguments.limit,
                arguments.pause_idle,
                arguments.spill,
            )
        if arguments.command == "report":
            # It imports NumPy, which the other commands start faster without.
            from tenure._cli.report import report

            return report(
                arguments.files,
                arguments.json,
                arguments.fail_on_leak,
                arguments.html,
                arguments.csv,
            )
        if arguments.command == "check-gpus":
            # It imports subprocess, which the other commands start faster without.
            from tenure._cli.check_gpus import check_gpus

            return check_gpus(arguments.nccl)
        if arguments.command == "replay":
            replay(arguments.file, arguments.limit, arguments.json)
        elif arguments.command == "top":
            from tenure._cli.top import top

            top(arguments.json)
        elif arguments.command == "metrics":
            # No other command imports prometheus_client.
            from tenure._cli.metrics import serve

            serve(arguments.address, arguments.port)
        elif arguments.command in _ORDERS:
            # It imports socket, which the other commands start faster without.
            from tenure._cli import orders

            getattr(orders, arguments.command)(arguments.pid)
        else:
            info()
        # Writes now, so that a failure is reported here and not as the interpreter ends.
        print(end="", flush=True)
    except CommandError as error:
        say(str(error))
        return error.exit_status
    except KeyboardInterrupt:
        die_by(signal.SIGINT)
    except BrokenPipeError:
        die_by(signal.SIGPIPE)
    except _core.Error as error:
        say(str(error))
        return 1
    except OSError as error:
        say(str(error))
        sys.stdout = None  # or Python would try, and fail, to write the rest as it ends
        return 1
    except MemoryError:
        say("this machine's own memory ran out")
        return 1
    return 0


def _process_id(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is no process id; `tenure top` shows those")
    return int(text)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > _HIGHEST_PORT:
        raise argparse.ArgumentTypeError(f"{text!r} is no port; give one up to {_HIGHEST_PORT}")
    return int(text)


def _parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tenure", description="One owner for a CUDA program's memory."
    )
    parser.add_argument("--version", action="version", version=f"tenure {_core.version()}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, purpose: str, usage: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, usage=usage)

    add_command("info", "show the driver, the GPUs, what they support and the options in force")

    run_parser = add_command(
        "run",
        "run a program, then summarize its memory on stderr",
        "%(prog)s [--limit SIZE|PERCENT] [--spill] [--pause-idle DURATION] [-o FILE] [--check] "
        "PROGRAM [ARGUMENT...]",
    )
    run_parser.add_argument(
        "--limit",
        metavar="SIZE|PERCENT",
        help="the most memory that each process may hold on each GPU, such as 8GiB or 50%%",
    )
    run_parser.add_argument(
        "--spill",
        action="store_true",
        help="keep on the host what does not fit the card or the limit, and go on more slowly",
    )
    run_parser.add_argument(
        "--pause-idle",
        metavar="DURATION",
        help="pause a process that gives its GPUs no work for so long, such as 5min",
    )
    run_parser.add_argument(
        "-o", "--output", metavar="FILE", help="record a trace, for `tenure report`"
    )
    run_parser.add_argument(
        "--check", action="store_true", help="find overruns, writes after free and leaks"
    )
    run_parser.add_argument(
        "program", nargs=argparse.REMAINDER, metavar="PROGRAM", help="the program and its arguments"
    )

    report_parser = add_command("report", "show the peaks, leaks and misuses in traces, by line")
    report_parser.add_argument(
        "files", nargs="+", metavar="FILE", help="a trace or a PyTorch snapshot"
    )
    report_parser.add_argument("--json", action="store_true", help="print the report as JSON")
    report_parser.add_argument(
        "--fail-on-leak", action="store_true", help="exit with 1 if there is a leak or a misuse"
    )
    report_parser.add_argument("--html", metavar="OUT", help="also write a self-contained page")
    report_parser.add_argument(
        "--csv", metavar="OUT", help="also write one trace's device memory as RMM's log"
    )

    replay_parser = add_command("replay", "play a trace or an RMM log through the allocator")
    replay_parser.add_argument(
        "file", metavar="FILE", help="a trace, a PyTorch snapshot or a CSV log"
    )
    replay_parser.add_argument(
        "--limit", metavar="SIZE", help="the most device memory to reserve, such as 4GiB"
    )
    replay_parser.add_argument("--json", action="store_true", help="print the result as JSON")

    top_parser = add_command("top", "show this user's processes and what they hold, live")
    top_parser.add_argument("--json", action="store_true", help="print them once, as JSON")

    metrics_parser = add_command("metrics", "serve what `tenure top` shows to Prometheus")
    metrics_parser.add_argument(
        "--address",
        default="127.0.0.1",
        help="the IP address to listen on, or 0.0.0.0 for all (default: %(default)s)",
    )
    metrics_parser.add_argument(
        "--port",
        type=_port,
        default=_METRICS_PORT,
        help="0 takes any that is free (default: %(default)s)",
    )

    for order, purpose in _ORDERS.items():
        add_command(order, purpose).add_argument(
            "pid",
            type=_process_id,
            metavar="PID",
            help="it covers all that the process has started",
        )

    gpus_parser = add_command("check-gpus", "try copies, peers, sharing and NCCL across the GPUs")
    gpus_parser.add_argument("--nccl", metavar="LIBRARY", help="the libnccl.so to try")

    arguments = parser.parse_args(words)
    if arguments.command == "run":
        if arguments.program[:1] == ["--"]:
            del arguments.program[0]
        if not arguments.program:
            run_parser.error("name the program to run")
    return arguments
