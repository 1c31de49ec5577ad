from oddgraph.cli.main import main

main()
