"""python -m tests.standin [SCRIPT | -m MODULE | -c CODE] [ARGUMENTS]"""

import os
import sys

from tests.standin import environment, missing_tools

if not sys.argv[1:]:
    sys.exit(f"usage: {__doc__}")
if missing := missing_tools():
    sys.exit(f"The stand-in needs {' and '.join(missing)}.")
os.execve(sys.executable, [sys.executable, *sys.argv[1:]], environment())
