"""The app that `celery -A meteor_tasks` finds."""

from meteor_tasks.fleet import tasks, worker
from meteor_tasks.fleet.app import make_app

app = make_app()
tasks.register(app)
worker.install(app)
