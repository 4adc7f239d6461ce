from vfs_actions.cli import main

main()
