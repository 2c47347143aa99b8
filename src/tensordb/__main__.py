from tensordb.cli.main import main

main()
