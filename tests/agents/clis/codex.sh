# shellcheck shell=bash
# What Codex 0.177.4 printed for a command and an answer, less the fields that nobody reads.
# The test defines `hear`, `say` and `work`, and fills in @ID and @SECRET.
id=01a2d59a-f3e1-7162-a228-c8c57588f898
transcript=$CODEX_HOME/sessions/rollout-2000-01-01T00-00-00-$id.jsonl
mkdir -p "${transcript%/*}"

hear
say '{"id":1,"result":{"platformOs":"linux"}}'
say '{"method":"remoteControl/status/changed","params":{"status":"disabled"}}'
hear
hear
say '{"id":2,"result":{"thread":{"id":"@ID"},"model":"gpt-5.5"}}'
say '{"method":"thread/tokenUsage/updated","params":{"turnId":"earlier","tokenUsage":{"total":{"totalTokens":4200},"last":{"inputTokens":1000,"outputTokens":50}}}}'
hear
say '{"id":3,"result":{"turn":{"id":"t","status":"inProgress"}}}'
say '{"method":"turn/started","params":{"turn":{"id":"t","status":"inProgress"}}}'
say '{"method":"model/rerouted","params":{"fromModel":"gpt-5.5","toModel":"gpt-5"}}'
say '{"method":"item/started","params":{"item":{"type":"commandExecution","id":"c1","command":"echo hello > file","aggregatedOutput":null,"exitCode":null}}}'
say '{"method":"thread/tokenUsage/updated","params":{"turnId":"t","tokenUsage":{"total":{"totalTokens":5350},"last":{"inputTokens":1100,"cachedInputTokens":100,"cacheWriteInputTokens":0,"outputTokens":50}}}}'
work
say '{"method":"item/completed","params":{"item":{"type":"commandExecution","id":"c1","command":"echo hello > file","aggregatedOutput":"it printed @SECRET\n","exitCode":0}}}'
say '{"method":"item/completed","params":{"item":{"type":"agentMessage","id":"m3","text":"All is well."}}}'
say '{"method":"item/completed","params":{"item":{"type":"agentMessage","id":"m4","text":"{\"ok\":true}"}}}'
say '{"method":"thread/tokenUsage/updated","params":{"turnId":"t","tokenUsage":{"total":{"totalTokens":6500},"last":{"inputTokens":1100,"cachedInputTokens":100,"cacheWriteInputTokens":0,"outputTokens":50}}}}'
say '{"method":"turn/completed","params":{"turn":{"id":"t","status":"completed","error":null}}}'
