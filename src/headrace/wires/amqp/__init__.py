"""AMQP 0-9-1, with the extensions that clients of RabbitMQ rely on."""
