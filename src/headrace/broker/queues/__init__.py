"""Work queues, their backlogs, their consumers and their dead letters."""
