// Follows a run's journal. Every request starts at the cursor of the last whole reply, so a
// connection that drops at any point loses no event and repeats none. All events are kept.

import { useEffect, useState } from "react";
import { answer, api, isFinal, PAGE_ITEMS_MAX, type Schemas } from "../api/client";
import { cache } from "../api/queries";

export type Event = Schemas["Event"];

export interface Journal {
  events: Event[];
  link: "loading" | "live" | "lost" | "ended";
  refusal?: Error;
}

const WAIT = "20s";
/** Past the wait, a silent connection is taken for dead. */
const PATIENCE_MS = 30_000;
/** The server holds no reply for a paused run, so this paces those requests too. */
const RETRY_MS = 1000;
/** While pages come fast, drawing each would slow the reading. */
const DRAW_INTERVAL_MS = 500;

export function hasEnded(status: Schemas["Status"]): boolean {
  return !["queued", "running", "paused"].includes(status);
}

async function follow(id: string, stop: AbortSignal, show: (journal: Journal) => void) {
  const events: Event[] = [];
  let cursor: string | undefined;
  let link: Journal["link"] = "loading";
  let shownAt = 0;
  let hasCaughtUp = false;
  const rest = () => new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  while (!stop.aborted && link !== "ended") {
    const before: Journal["link"] = link;
    try {
      const query = { cursor, limit: PAGE_ITEMS_MAX, wait: before === "live" ? WAIT : undefined };
      const signal = AbortSignal.any([stop, AbortSignal.timeout(PATIENCE_MS)]);
      // The route gives text only to a request for a stream.
      const page = (await answer(
        api.GET("/api/runs/{id}/events", { params: { path: { id }, query }, signal }),
      )) as Schemas["JournalPage"];
      events.push(...page.events);
      cursor = page.cursor;
      link = page.next_cursor ? "loading" : hasEnded(page.status) ? "ended" : "live";
      const hasNews = link !== before || page.events.length > 0;
      if (hasNews && (link !== "loading" || Date.now() - shownAt > DRAW_INTERVAL_MS)) {
        show({ events: [...events], link });
        shownAt = Date.now();
      }
      if (hasCaughtUp && page.events.some((event) => event.type.startsWith("run_")))
        void cache.invalidateQueries();
      hasCaughtUp ||= link !== "loading";
      if (link === "live" && page.events.length === 0) await rest();
    } catch (error) {
      if (stop.aborted) return;
      if (isFinal(error))
        return show({ events: [...events], link: "ended", refusal: error as Error });
      link = "lost";
      if (before !== link) show({ events: [...events], link });
      await rest();
    }
  }
}

export function useJournal(id: string): Journal {
  const [journal, setJournal] = useState<Journal>({ events: [], link: "loading" });
  useEffect(() => {
    const stop = new AbortController();
    void follow(id, stop.signal, setJournal);
    return () => stop.abort();
  }, [id]);
  return journal;
}
