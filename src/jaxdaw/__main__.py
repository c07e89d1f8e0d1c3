import sys

from jaxdaw.cli.main import main

sys.exit(main())
