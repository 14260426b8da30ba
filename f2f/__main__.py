from f2f.cli import main

main()
