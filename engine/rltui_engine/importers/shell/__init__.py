"""Works out the commands that a bash script would run. Nothing here can run one."""
