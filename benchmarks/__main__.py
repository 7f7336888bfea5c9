"""Time every feature and print Markdown tables. Run it on an idle machine."""

from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import features, fitting, official_way, unet

SUITES = {"official": official_way.run, "unet": unet.run, "fitting": fitting.run, "features": features.run}


def main() -> None:
    parser = ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"among {', '.join(SUITES)} (default: all)")
    parser.add_argument("--only", default="", help="a regular expression for the rows to run")
    parser.add_argument("--device", default="cpu", help="such as cuda")
    parser.add_argument("--speakers", type=Path, nargs=2, help="two folders of real speech, for `fitting`")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        options.scratch = Path(scratch)
        for name in options.suites or SUITES:
            print(f"\n## {name}\n")
            for number, row in enumerate(SUITES[name](options)):
                print(f"| {' | '.join(row)} |" + ("" if number else "\n|" + "---|" * len(row)), flush=True)


if __name__ == "__main__":
    main()
