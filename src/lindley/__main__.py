"""python -m lindley"""

from lindley.cli import main

raise SystemExit(main())
