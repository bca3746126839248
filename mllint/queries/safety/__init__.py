"""What a fix would do to the program: the questions that decide between safe, unsafe and no fix."""
