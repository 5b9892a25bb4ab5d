import { MailCheck, RotateCw, Trash2 } from "lucide-react";
import { useState } from "react";
import { api, type Schemas } from "../api/client";
import { useChange, useRead } from "../api/queries";
import { bytes, count, some, visible, words } from "../ui/format";
import { Confirm } from "../ui/forms";
import { Card, Dialog, Page } from "../ui/layout";
import { Table } from "../ui/lists";
import { Empty, Loaded, Notice, Problem } from "../ui/states";
import { Code, Facts, Prose, RunLink, Time } from "../ui/values";

export function DeadLetters() {
  const letters = useRead(["letters"], () => api.GET("/api/dlq"));
  const [chosen, choose] = useState<string[]>([]);
  const [shown, show] = useState<string>();
  const [isDropping, setDropping] = useState(false);
  const [settled, setSettled] = useState<Schemas["Settled"][]>([]);
  const settle = (page: Schemas["SettledPage"]) => {
    setSettled(page.letters);
    setDropping(false);
    choose([]);
  };
  const replay = useChange(() => api.POST("/api/dlq/replay", { body: { ids: chosen } }), settle);
  const drop = useChange(() => api.POST("/api/dlq/drop", { body: { ids: chosen } }), settle);
  const all = letters.data?.letters.map((letter) => letter.id) ?? [];
  const name = ({ id, reason }: Schemas["Letter"]) => (
    <div className="row">
      <input
        type="checkbox"
        aria-label={`Choose letter ${id}`}
        checked={chosen.includes(id)}
        onChange={(event) =>
          choose(event.target.checked ? [...chosen, id] : chosen.filter((it) => it !== id))
        }
      />
      <button type="button" className="cover" onClick={() => show(id)}>
        {visible(reason)}
      </button>
    </div>
  );
  const actions = (
    <>
      <button type="button" onClick={() => choose(chosen.length ? [] : all)}>
        {chosen.length ? "Choose none" : "Choose all"}
      </button>
      <button type="button" disabled={!chosen.length} onClick={() => setDropping(true)}>
        <Trash2 />
        Drop
      </button>
      <button
        type="button"
        className="primary"
        disabled={!chosen.length || replay.isPending}
        onClick={() => replay.mutate()}
      >
        <RotateCw />
        Replay
      </button>
    </>
  );
  return (
    <Page
      title="Dead letters"
      lead="Messages that a runner could not use, oldest first."
      actions={all.length > 0 && actions}
    >
      <Problem error={replay.error} />
      {settled.length > 0 && <Outcome of={settled} />}
      <Card>
        <Loaded query={letters}>
          {({ letters, unread }) => (
            <>
              <Table
                rows={letters}
                keyOf={(letter) => letter.id}
                empty={
                  <Empty icon={MailCheck} title="No dead letters">
                    Every message has been of use to a runner.
                  </Empty>
                }
                columns={[
                  ["Reason", name],
                  [
                    "Run",
                    (letter) => (letter.run_id ? <RunLink id={letter.run_id} /> : "–"),
                    "minor",
                  ],
                  ["Queue", (letter) => letter.queue, "minor"],
                  ["Arrived", (letter) => <Time at={letter.at} />, "number"],
                ]}
              />
              {unread > 0 && <p className="more note">{count(unread)} more lie behind these.</p>}
            </>
          )}
        </Loaded>
      </Card>
      {shown && <Letter id={shown} onClose={() => show(undefined)} />}
      {isDropping && (
        <Confirm
          title={`Drop ${some(chosen.length, "letter")}?`}
          action="Drop for good"
          change={drop}
          onClose={() => setDropping(false)}
        >
          This changes no run, and cannot be undone.
        </Confirm>
      )}
    </Page>
  );
}

function Outcome({ of }: { of: Schemas["Settled"][] }) {
  const groups = Object.entries(Object.groupBy(of, (letter) => letter.outcome));
  const refusals = new Set(of.flatMap((it) => (it.outcome === "refused" ? it.refusal.error : [])));
  const title = groups
    .map(([outcome, letters]) => `${words(outcome)}: ${letters.length}`)
    .join(", ");
  return (
    <Notice tone={refusals.size ? "warn" : "good"} title={title}>
      <Prose text={[...refusals].join("\n")} />
    </Notice>
  );
}

function Letter({ id, onClose }: { id: string; onClose: () => void }) {
  const letter = useRead(["letter", id], () =>
    api.GET("/api/dlq/letters/{id}", { params: { path: { id } } }),
  );
  return (
    <Dialog title="Dead letter" onClose={onClose}>
      <Loaded query={letter}>
        {(it) => (
          <>
            <Facts
              of={{
                Id: it.id,
                Message: it.message_id,
                Queue: it.queue,
                Reason: it.reason,
                Size: bytes(it.bytes),
              }}
            />
            <Code value={it.body ?? ""} />
            <p className="note">At most the first 64 KiB, escaped.</p>
          </>
        )}
      </Loaded>
    </Dialog>
  );
}
