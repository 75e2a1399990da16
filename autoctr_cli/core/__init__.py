"""What every package builds on: errors, checked dataclasses, atomic files, seeds, metrics and progress."""
