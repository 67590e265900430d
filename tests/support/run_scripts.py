"""Run standalone scripts in one process in which opconform cannot be imported.

Prints each one's outcome as JSON. Importing a framework once for all of them keeps this quick.
"""

import json
import runpy
import sys

sys.modules["opconform"] = None
outcomes = []
for path in sys.argv[1:]:
    try:
        runpy.run_path(path)
        outcomes.append(None)
    except SystemExit as stop:
        outcomes.append(stop.code or None)
    except Exception as error:
        outcomes.append(type(error).__name__)
print(json.dumps(outcomes))
