from dddmvc.cli import main

main()
