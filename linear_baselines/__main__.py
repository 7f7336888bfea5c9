from linear_baselines.cli import main

main()
