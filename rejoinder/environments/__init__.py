"""What an agent talks with, and the loop in which they take turns."""
