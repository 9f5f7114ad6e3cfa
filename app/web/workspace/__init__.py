"""What a person sees of a workspace: its guide, its files and its shell."""
