"""The commands that stand for Composable Kernel's example programs."""
