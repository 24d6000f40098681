from lookonce_workers.cli import main

main()
