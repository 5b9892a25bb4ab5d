"""Launches and follows a run with the generated client, and prints what it saw as JSON."""

import json
import sys

from botferry_client import AuthenticatedClient, models
from botferry_client.api.default import (
    get_file,
    get_run,
    launch_run,
    list_events,
    list_files,
    list_logs,
    list_runs,
    resume_run,
)

url, token = sys.argv[1:]
client = AuthenticatedClient(url, token, raise_on_unexpected_status=True)

refusal = launch_run.sync(client=client, body=models.LaunchRequest(bot="absent"))
assert isinstance(refusal, models.ApiError), refusal

request = models.LaunchRequest(bot="review")
run = launch_run.sync(client=client, body=request, idempotency_key="once")
again = launch_run.sync(client=client, body=request, idempotency_key="once")
assert isinstance(run, models.RunSummary), run
assert again.run_id == run.run_id

paused = get_run.sync(run.run_id, client=client, wait="60s")
assert isinstance(paused.pause, models.PauseView), paused
answers = models.ResumeRequestAnswers.from_dict({"approved": True})
resume_run.sync(run.run_id, client=client, body=models.ResumeRequest(answers=answers))

events, cursor = [], "0"
while True:
    page = list_events.sync(run.run_id, client=client, cursor=cursor, wait="60s", limit=3)
    events += page.events
    cursor = page.cursor
    if page.next_cursor is None and page.status not in ("queued", "running"):
        break

files = list_files.sync(run.run_id, client=client).files
seen = {
    "refusal": refusal.error_code,
    "fields": [field.name for field in paused.pause.fields],
    "last_event": type(events[-1]).__name__,
    "ended": [e.data.node for e in events if isinstance(e, models.EventOperationEnded)],
    "logs": [entry.text for entry in list_logs.sync(run.run_id, client=client).logs],
    "files": [file.path for file in files],
    "content": get_file.sync(run.run_id, files[0].path, client=client).payload.read().decode(),
    "completed": len(list_runs.sync(client=client, status=models.Status.COMPLETED).runs),
}
print(json.dumps(seen))
