"""What the screens show and what their keys do, without any UI."""
