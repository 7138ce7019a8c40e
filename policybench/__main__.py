from policybench.cli import main

main()
