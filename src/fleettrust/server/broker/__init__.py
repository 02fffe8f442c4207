"""The MQTT brokers that carry requests and enforce decisions."""
