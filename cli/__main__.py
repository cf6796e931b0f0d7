from naopipe.cli.main import main

main()
