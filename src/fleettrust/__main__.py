from fleettrust.cli.main import main

main(prog_name="fleettrust")
