"""End-to-end checks that scripts/test runs against KAFKA_BROKERS."""
