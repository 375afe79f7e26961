from fabricant.cli.main import main

main()
