"""Running roles, and the local Kafka and Redis behind `shardline dev`."""
