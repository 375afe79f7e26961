from fabricant.cli.main import run

run()
