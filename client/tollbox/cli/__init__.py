"""The buyer's commands. They parse and print."""
