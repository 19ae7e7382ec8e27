from ovtr.cli.main import main

raise SystemExit(main())
