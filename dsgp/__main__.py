"""`python -m dsgp` is the `dsgp` command."""

from dsgp.cli import main

if __name__ == "__main__":
    main(prog_name="dsgp")
