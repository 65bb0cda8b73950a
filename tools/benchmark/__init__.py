"""Speed, start-up, memory and simplification of tensorsan and its peers on the zoo."""
