"""Run the command line as `python -m autoctr_cli`."""

from autoctr_cli.cli.main import main

if __name__ == "__main__":
    main()
