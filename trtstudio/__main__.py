from trtstudio.cli import main

main()
