"""`python -m ppl`."""

import sys

from ppl.launcher import main

sys.exit(main())
