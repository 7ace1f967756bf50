from scenebook.cli import main

main()
