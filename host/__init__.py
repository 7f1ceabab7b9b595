"""Everything that touches ComfyUI's sampling: hooks, batch layout and the state of a run."""
