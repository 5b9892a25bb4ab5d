#!/bin/bash
# Stands in for Claude Code: adds the prompt to its transcript, and leaves a copy in the workspace.
id=71919488-97e2-4eb4-8b69-8416cf9b91d1
transcript=$CLAUDE_CONFIG_DIR/projects/workspace/$id.jsonl
mkdir -p "${transcript%/*}"
for argument; do
  [[ $argument == --resume=* ]] && cp "${argument#*=}" "$transcript"
done

read -r _
echo '{"type":"control_response","response":{"subtype":"success","request_id":"start","response":{}}}'
read -r prompt
echo "{\"transcribed\":$prompt}" >>"$transcript"
cp "$transcript" transcript
echo '{"type":"system","subtype":"init","session_id":"'$id'","mcp_servers":[],"model":"claude-haiku-4-5"}'
echo '{"type":"result","subtype":"success","is_error":false,"result":"","structured_output":{"ok":true},"session_id":"'$id'","total_cost_usd":0.5}'
