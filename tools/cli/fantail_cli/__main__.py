from fantail_cli.main import main

main()
