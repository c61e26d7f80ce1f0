"""`python -m fmserve` is the `fmserve` command."""

from fmserve.cli.main import main

main()
