"""The parts of the demo. A Space gets them joined into one file, so no two may define the same name."""
