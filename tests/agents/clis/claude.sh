# shellcheck shell=bash
# What Claude Code 2.1.358 printed for a command and an answer, less the fields that nobody reads.
# The test defines `hear`, `say` and `work`, and fills in @ID and @SECRET.
id=71919488-97e2-4eb4-8b69-8416cf9b91d1
transcript=$CLAUDE_CONFIG_DIR/projects/workspace/$id.jsonl
mkdir -p "${transcript%/*}"
for argument; do
  [[ $argument == --resume=* ]] && cp "${argument#*=}" "$transcript"
done

hear
say '{"type":"control_response","response":{"subtype":"success","request_id":"start","response":{}}}'
hear
say '{"type":"system","subtype":"init","session_id":"@ID","mcp_servers":[],"model":"claude-haiku-4-5"}'
say '{"type":"system","subtype":"status","status":"requesting"}'
say '{"type":"stream_event","event":{"type":"message_start","message":{"id":"msg_1","model":"claude-haiku-4-5-20251001","usage":{"input_tokens":1000,"output_tokens":1}}},"parent_tool_use_id":null}'
say '{"type":"assistant","message":{"id":"msg_1","content":[{"type":"tool_use","id":"c1","name":"Bash","input":{"command":"echo hello > file"}}]},"parent_tool_use_id":null}'
say '{"type":"stream_event","event":{"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{"output_tokens":50}},"parent_tool_use_id":null}'
say '{"type":"control_request","request_id":"79632f38","request":{"subtype":"hook_callback","callback_id":"rules","input":{"hook_event_name":"PreToolUse","tool_name":"Bash","tool_input":{"command":"echo hello > file"}}}}'
hear
work
say '{"type":"user","message":{"role":"user","content":[{"tool_use_id":"c1","type":"tool_result","content":"it printed @SECRET","is_error":false}]},"parent_tool_use_id":null}'
say '{"type":"assistant","message":{"id":"msg_2","content":[{"type":"text","text":"All is well."}]},"parent_tool_use_id":null}'
say '{"type":"result","subtype":"success","is_error":false,"api_error_status":null,"result":"{\"ok\":true}","structured_output":{"ok":true},"session_id":"@ID","total_cost_usd":0.5,"model_usage_since_last_result":{"claude-haiku-4-5":{"inputTokens":2000,"outputTokens":100,"cacheReadInputTokens":200,"cacheCreationInputTokens":0,"costUSD":0.003,"costBasis":"list"}}}'
