"""The compiled loops: numbers in, numbers out. Their sources are in pyx/."""
