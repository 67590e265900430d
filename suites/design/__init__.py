"""How cases are chosen. `python -m opconform.suites.design` writes the generated case files."""
