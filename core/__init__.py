"""What Samecast decides: stories, anchors, masks and schedules. Nothing here imports ComfyUI."""
