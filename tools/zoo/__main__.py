"""Fetches or exports models into the cache, and prints their paths."""

import argparse
import sys

from tools.zoo.catalog import MODELS


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/zoo.sh", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"{', '.join(MODELS)}, or 'small' (default: all)"
    )
    parser.add_argument("--environment", action="store_true", help="only print which one the models need")
    options = parser.parse_args()

    groups = {name: [model] for name, model in MODELS.items()}
    groups["small"] = [model for model in MODELS.values() if not model.heavy]
    for name in options.names:
        if name not in groups:
            parser.error(f"the zoo has no '{name}'; choose from {', '.join(groups)}")
    models = [model for name in options.names or MODELS for model in groups[name]]

    if options.environment:
        print("heavy" if any(model.heavy and not model.is_cached() for model in models) else "light")
        return
    for model in models:
        try:
            print(model.fetch(), flush=True)
        except OSError as error:
            sys.exit(f"error: cannot make {model.name}: {error}")


if __name__ == "__main__":
    main()
