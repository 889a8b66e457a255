"""Runs the one check that is named. The last line that it writes is its result."""

import sys

from tenure._cli.check_gpus import SKIPPED, checks, libraries
from tenure._cli.check_gpus.machine import CheckError, SkipError

if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    try:
        print((getattr(checks, name, None) or getattr(libraries, name))(*arguments))
    except SkipError as reason:
        print(reason)
        sys.exit(SKIPPED)
    except CheckError as error:
        sys.exit(str(error))
    except Exception as error:  # on one line, where PyTorch's have several
        sys.exit(" ".join(f"{type(error).__name__}: {error}".split()))
