"""The packet engine: queues, congestion control and loss, one event a hop."""
