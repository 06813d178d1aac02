from icffi.cli.main import main

main()
