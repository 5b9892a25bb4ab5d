// A run's logs and its events, whole, with a search that lives in the address.

import { Terminal } from "lucide-react";
import { useMemo, useState } from "react";
import { plain, some, timeOfDay, visible } from "../ui/format";
import { Filter } from "../ui/forms";
import { useAddress } from "../ui/hooks";
import { Card, Dialog } from "../ui/layout";
import { LongList } from "../ui/lists";
import { Empty } from "../ui/states";
import { Code } from "../ui/values";
import { linesOf } from "./fold";
import type { Event } from "./journal";
import type { View } from "./view";

/** More than a row shows. Choosing the row shows all. */
const SUMMARY_CHARS_MAX = 300;

function useFound<T>(items: T[], textOf: (item: T) => string): T[] {
  const sought = useAddress().get("find")?.toLowerCase();
  return useMemo(
    () => (sought ? items.filter((item) => textOf(item).toLowerCase().includes(sought)) : items),
    [items, textOf, sought],
  );
}

function Search({ found, of, noun }: { found: number; of: number; noun: string }) {
  return (
    <>
      <Filter name="find" label={`Find in ${noun}s`} />
      <span className="note grow number">
        {found === of ? some(of, noun) : `${found} of ${some(of, noun)}`}
      </span>
    </>
  );
}

const textOfLine = ({ node, text }: { node: string; text: string }) => `${node} ${text}`;

export function Logs({ story, run }: View) {
  const all = useMemo(() => linesOf(story.events), [story]);
  const lines = useFound(all, textOfLine);
  return (
    <Card actions={<Search found={lines.length} of={all.length} noun="line" />}>
      {lines.length === 0 ? (
        <Empty icon={Terminal} title={all.length ? "No line matches" : "Nothing was printed"}>
          {story.childIds.length > 0 && "Each child run has its own logs."}
        </Empty>
      ) : (
        <LongList
          label="Lines of the log"
          items={lines}
          rowPixels={22}
          follows={run.status === "running"}
        >
          {({ at, node, stream, text }) => (
            <div className="line" data-stream={stream}>
              <span className="note minor">{timeOfDay(at)}</span>
              <span className="note clip source" title={stream}>
                {visible(node)}
              </span>
              <span className="text">{visible(text)}</span>
            </div>
          )}
        </LongList>
      )}
    </Card>
  );
}

function summary(event: Event): string {
  switch (event.type) {
    case "log":
      return `${event.data.node}: ${event.data.text.trim()}`;
    case "operation_started":
      return `${event.data.node} (${event.data.kind})`;
    case "operation_input":
      return `${event.data.node} ${plain(event.data.input)}`;
    case "operation_ended":
      return `${event.data.node} ${event.data.status} ${event.data.reason?.message ?? ""}`;
    case "run_started":
    case "run_resumed":
      return `on runner ${event.data.attempt.runner}, in epoch ${event.data.attempt.epoch}`;
    case "question_answered":
      return `${event.data.node}, by ${event.data.actor}: ${plain(event.data.values)}`;
    case "file_provenance":
    case "file_provenance_gap":
      return (
        event.data.records?.map((it) => `${it.operation} ${it.path}`).join(", ") ?? "many files"
      );
    default:
      return Object.values(event.data).filter(Boolean).map(plain).join(" ");
  }
}

const textOfEvent = (event: Event) => `${event.type} ${summary(event)}`;

export function Events({ story, run }: View) {
  const events = useFound(story.events, textOfEvent);
  const [shown, show] = useState<Event>();
  return (
    <Card actions={<Search found={events.length} of={story.events.length} noun="event" />}>
      {events.length === 0 ? (
        <Empty title="No event matches" />
      ) : (
        <LongList
          label="Events in order"
          items={events}
          rowPixels={22}
          follows={run.status === "running"}
        >
          {(event) => (
            <button type="button" className="line" data-seq={event.seq} onClick={() => show(event)}>
              <span className="note serial">{event.seq}</span>
              <span className="note minor">{timeOfDay(event.at)}</span>
              <span className="type">{event.type}</span>
              <span className="clip note">
                {visible(summary(event).slice(0, SUMMARY_CHARS_MAX))}
              </span>
            </button>
          )}
        </LongList>
      )}
      {shown && (
        <Dialog title={`Event ${shown.seq}`} onClose={() => show(undefined)}>
          <Code value={shown} />
        </Dialog>
      )}
    </Card>
  );
}
