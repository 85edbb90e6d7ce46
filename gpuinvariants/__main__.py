import sys

from gpuinvariants.cli import main

sys.exit(main())
