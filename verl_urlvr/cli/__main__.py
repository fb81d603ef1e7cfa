from verl_urlvr.cli import main

main()
