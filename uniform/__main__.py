from uniform.cli import main

main()
