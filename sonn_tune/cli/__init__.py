"""The command-line interface. No other package prints."""

import gc


def main() -> None:
    # Start-up is mostly imports, which the default GC threshold makes about 25% slower.
    gc.set_threshold(100_000)
    from sonn_tune.cli.app import main

    main()
