"""The networks, and how each prepares its inputs."""
