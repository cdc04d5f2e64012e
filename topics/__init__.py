"""The Kafka topics, and how they are made, written and read."""
