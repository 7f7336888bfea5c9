"""Serve a blind listening test of an evaluation's audio, or analyse its ratings."""

import shlex
from argparse import ArgumentParser

from dddmvc.cli.options import path
from dddmvc.cli.scoring import add_project


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("results", type=path, help="the --output of dddmvc evaluate or ablate")
    parser.add_argument(
        "--system", action="append", default=[], metavar="NAME", help="compare only these; repeatable"
    )
    parser.add_argument("--trials", type=int, help="conversions of each system to rate (default: 10)")
    parser.add_argument("--host", default="127.0.0.1", help="give this machine's address to let others rate")
    parser.add_argument("--port", type=int, default=7861, help="default: %(default)s")
    parser.add_argument("--analyse", action="store_true", help="put the results in the report and W&B")
    add_project(parser)
    options = parser.parse_args(arguments)
    if options.analyse and (options.system or options.trials):
        parser.error("--system and --trials choose a new test; --analyse takes the test as it was rated")

    from dddmvc.evaluation.listening.ratings import open_test
    from dddmvc.evaluation.listening.server import ListeningServer
    from dddmvc.evaluation.listening.summary import publish
    from dddmvc.evaluation.report import PAGE

    if options.analyse:
        print(f"{publish(options.results, options.project)}\n\nThe page is {options.results / PAGE}")
        return
    design = open_test(options.results, options.system, options.trials)
    with ListeningServer(design, options.host, options.port) as server:
        print(f"For the results so far, run: dddmvc listen {shlex.quote(str(options.results))} --analyse")
        print(f"Send raters to {server.url}", flush=True)
        server.serve_forever()
