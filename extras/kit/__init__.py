"""The implementation of conformance.py, whose docstring lists the modules."""
