from allot.cli.main import main

main()
