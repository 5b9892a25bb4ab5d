// One node: each time that it ran, with what it was given, what it gave and what it said.

import { ChevronLeft, ChevronRight, X } from "lucide-react";
import { useEffect, useMemo, useRef, useState } from "react";
import { api, type Schemas } from "../api/client";
import { useRead } from "../api/queries";
import { bytes, cost, count, visible } from "../ui/format";
import { useAddress } from "../ui/hooks";
import { Card, Part } from "../ui/layout";
import { Loaded, Notice } from "../ui/states";
import { Code, Elapsed, Facts, Fields, Prose, Status } from "../ui/values";
import { foremost, linesOf, type Operation } from "./fold";
import { Child } from "./Overview";
import type { View } from "./view";

const SPEAKERS: Partial<Record<Schemas["Stream"], string>> = {
  assistant: "Says",
  tool_call: "Calls",
  tool_result: "Gets",
};
const MESSAGES_PER_CLICK = 100;

export function NodePanel({ node, ...view }: View & { node: string }) {
  const address = useAddress();
  const operations = view.story.byNode.get(node) ?? [];
  const asked = operations.find(({ seq }) => `${seq}` === address.get("operation"));
  const operation = asked ?? foremost(operations);
  const index = operation ? operations.indexOf(operation) : 0;
  const panel = useRef<HTMLDivElement>(null);
  // On a phone it lies below the graph.
  useEffect(() => {
    if ((panel.current?.getBoundingClientRect().top ?? 0) > innerHeight * 0.8)
      panel.current?.scrollIntoView({ block: "center" });
  }, []);
  const step = (by: number, label: string, Icon: typeof X) => (
    <button
      type="button"
      className="quiet"
      aria-label={label}
      disabled={!operations[index + by]}
      onClick={() => address.set({ operation: `${operations[index + by]?.seq}` }, true)}
    >
      <Icon />
    </button>
  );
  const actions = (
    <>
      {operations.length > 1 && (
        <span className="row note">
          {step(-1, "Its previous operation", ChevronLeft)}
          {count(index + 1)} of {count(operations.length)}
          {step(1, "Its next operation", ChevronRight)}
        </span>
      )}
      <button
        type="button"
        className="quiet"
        aria-label="Close the node"
        onClick={() => address.set({ node: "", operation: "" }, true)}
      >
        <X />
      </button>
    </>
  );
  return (
    <div ref={panel}>
      <Card title={node} actions={actions} padded>
        {operation ? (
          <Execution key={operation.seq} operation={operation} {...view} />
        ) : (
          <p className="note">
            {view.story.earlier.has(node)
              ? "It ran in an earlier attempt or run."
              : "No operation of this node is on record here."}
          </p>
        )}
      </Card>
    </div>
  );
}

function Execution({ operation, run, story }: View & { operation: Operation }) {
  const { given, end, node, seq, childId } = operation;
  const { usage, served_model, requested_model, reason } = end?.data ?? {};
  const last = end?.seq ?? Infinity;
  const { printed, said } = useMemo(() => {
    const logs = story.events
      .filter((event) => event.type === "log")
      .filter((it) => it.seq > seq && it.seq < last && it.data.node === node);
    const lines = linesOf(logs.filter((log) => !SPEAKERS[log.data.stream]));
    return {
      printed: lines.map((line) => line.text).join("\n"),
      said: logs.filter((log) => SPEAKERS[log.data.stream]),
    };
  }, [story, node, seq, last]);
  const leftOut = Object.entries(given?.left_out ?? {}).map(
    ([name, size]) => `\`${name}\` (${bytes(size)})`,
  );
  return (
    <>
      <Facts
        of={{
          Status: <Status of={operation.status} />,
          Duration: <Elapsed from={operation.startedAt} to={end?.at} />,
          Model: served_model ?? requested_model,
          Spend: usage && `${cost(usage)}, ${count(usage.tokens ?? 0)} tokens`,
        }}
      />
      {reason && (
        <Notice tone="bad" title={reason.code}>
          <Prose text={reason.message} />
        </Notice>
      )}
      {childId && (
        <Part title="Child run">
          <Child id={childId} parent={run} />
        </Part>
      )}
      <Part title="Input">
        {given ? <Fields of={given.input} /> : <p className="note">No edge gave it any.</p>}
        {leftOut.length > 0 && <Prose text={`Too large for the journal: ${leftOut.join(", ")}.`} />}
      </Part>
      {said.length > 0 && <Conversation said={said} />}
      {end?.data.status === "completed" && (
        <Part title="Output">
          {end.data.output_blob ? (
            <LargeOutput end={end} />
          ) : (
            <Fields of={end.data.output ?? null} />
          )}
        </Part>
      )}
      {printed && (
        <Part title="Logs">
          <Code value={printed} />
        </Part>
      )}
    </>
  );
}

function LargeOutput({ end }: { end: Schemas["Event_operation_ended"] }) {
  const path = { id: end.run_id, seq: `${end.seq}` };
  const event = useRead(["event", path], () =>
    api.GET("/api/runs/{id}/events/{seq}", { params: { path } }),
  );
  return (
    <Loaded query={event}>
      {(event) => event.type === "operation_ended" && <Fields of={event.data.output} />}
    </Loaded>
  );
}

function Conversation({ said }: { said: Schemas["Event_log"][] }) {
  const [shown, show] = useState(MESSAGES_PER_CLICK);
  return (
    <Part title="Conversation">
      <ol className="conversation">
        {said.slice(0, shown).map(({ seq, data: { stream, text } }) => (
          <li key={seq} data-stream={stream}>
            <span className="note">{SPEAKERS[stream]}</span>
            {stream === "assistant" ? (
              <p className="prose">{visible(text.trim())}</p>
            ) : (
              <Code value={text.trim()} />
            )}
          </li>
        ))}
      </ol>
      {said.length > shown && (
        <button type="button" onClick={() => show(shown + MESSAGES_PER_CLICK)}>
          Show more of {count(said.length)} messages
        </button>
      )}
    </Part>
  );
}
