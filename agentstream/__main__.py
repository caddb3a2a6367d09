from agentstream.cli import main

main(prog_name="agentstream")
