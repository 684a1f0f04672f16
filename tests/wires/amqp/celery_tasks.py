"""The application that test_celery's worker runs."""

import os
import time

from celery import Celery

app = Celery("celery_tasks", broker=os.environ["TEST_BROKER_URL"], backend="rpc://")


@app.task(name="add")
def add(a, b):
    return a + b


@app.task(name="now")
def now():
    return time.time()


@app.task(name="third_time", bind=True, acks_late=True)
def third_time(task):
    if task.request.retries < 2:
        raise task.retry(countdown=0.1)
    return task.request.retries
