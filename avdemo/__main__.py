from avdemo.cli import main

raise SystemExit(main())
