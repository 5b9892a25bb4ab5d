import { useQuery } from "@tanstack/react-query";
import { useMemo } from "react";
import { Link, useParams } from "wouter";
import { answer, api, ofRun, type Schemas } from "../api/client";
import { LIVE_MS } from "../api/queries";
import { count, words } from "../ui/format";
import { useAddress } from "../ui/hooks";
import { Card, Page } from "../ui/layout";
import { Boundary, Empty, Loaded, Notice, Problem } from "../ui/states";
import { Code, Facts, Prose, Status, Tag, Tags } from "../ui/values";
import { Actions } from "./Actions";
import { Attempts } from "./Attempts";
import { Files } from "./Files";
import { fold } from "./fold";
import { GraphTab } from "./Graph";
import { hasEnded, type Journal, useJournal } from "./journal";
import { Events, Logs } from "./Lines";
import { Figures } from "./Overview";
import { Pause } from "./Pause";
import { Source } from "./Source";
import { Timeline } from "./Timeline";
import type { View } from "./view";

const TABS = new Map(
  Object.entries({
    graph: GraphTab,
    timeline: Timeline,
    logs: Logs,
    events: Events,
    files: Files,
    source: Source,
    attempts: Attempts,
    record: Fields,
  }),
);

export function RunPage() {
  const { id } = useParams<{ id: string }>();
  const journal = useJournal(id);
  const run = useQuery({
    queryKey: ["run", id],
    queryFn: () => answer(api.GET("/api/runs/{id}", ofRun(id))),
    refetchInterval: ({ state }) => !!state.data && !hasEnded(state.data.status) && LIVE_MS,
  });
  if (run.data) return <Run run={run.data} journal={journal} />;
  return (
    <Page title="Run" under="runs">
      <Loaded query={run}>{() => null}</Loaded>
    </Page>
  );
}

function Run({ run, journal }: { run: Schemas["RunDetail"]; journal: Journal }) {
  const { tab = "graph" } = useParams<{ tab?: string }>();
  const address = useAddress();
  const number = address.get("attempt");
  const attempt = number ? run.attempts[Number(number) - 1] : undefined;
  const first = attempt?.first_event ?? 0;
  const next = (attempt && run.attempts[Number(number)]?.first_event) ?? Infinity;
  const story = useMemo(
    () => fold(run, journal.events, first, next),
    [run, journal.events, first, next],
  );
  const view = { run, attempt, code: attempt ?? run.attempts.at(-1), story, link: journal.link };
  const Tab = TABS.get(tab);
  const badges = (
    <>
      <Status of={run.status} />
      {run.quality === "degraded" && <Tag tone="warn">degraded</Tag>}
      {run.rehearsal && <Tag>rehearsal</Tag>}
    </>
  );
  const lead = (
    <span className="row wrap">
      <span className="mono">{run.run_id}</span>
      <Tags of={run.labels} />
    </span>
  );
  return (
    <Page title={run.bot} under="runs" badges={badges} lead={lead} actions={<Actions run={run} />}>
      <Problem error={journal.refusal ?? null} />
      {journal.link === "lost" && (
        <Notice
          tone="warn"
          title="The connection is lost. Reconnecting, to go on from the last event…"
        />
      )}
      {run.pause ? <Pause key={run.pause.question} run={run} /> : <Reason run={run} />}
      {run.warnings?.map((warning) => (
        <Notice key={warning} tone="warn" title={warning} />
      ))}
      <Figures {...view} />
      <div className="tabs">
        <nav aria-label="Views of the run">
          {[...TABS.keys()].map((name) => (
            <Link
              key={name}
              href={`/runs/${run.run_id}/${name}${attempt ? `?attempt=${number}` : ""}`}
              aria-current={name === tab ? "page" : undefined}
            >
              {words(name)}
            </Link>
          ))}
        </nav>
        {journal.link === "loading" && (
          <span className="note">Reading event {count(journal.events.length)}…</span>
        )}
        <select
          aria-label="Attempt"
          value={number ?? ""}
          onChange={(event) => address.set({ attempt: event.target.value, node: "", path: "" })}
        >
          <option value="">All attempts</option>
          {run.attempts.map(({ id }, index) => (
            <option key={id} value={index + 1}>
              Attempt {index + 1} of {run.attempts.length}
            </option>
          ))}
        </select>
      </div>
      <Boundary key={`${tab} ${number}`}>
        {Tab && (attempt || !number) ? (
          <Tab {...view} />
        ) : (
          <Empty title={`This run has no such ${Tab ? "attempt" : "view"}`} />
        )}
      </Boundary>
    </Page>
  );
}

function Reason({ run: { reason, status } }: { run: Schemas["RunSummary"] }) {
  if (!reason) return null;
  return (
    <Notice
      tone={status === "failed" || status === "timed_out" ? "bad" : "info"}
      title={reason.code}
    >
      <Prose text={reason.message} />
    </Notice>
  );
}

/** Whatever fields the API gives, less those that have a view of their own. */
function Fields({ run: { operations, attempts, ...fields } }: View) {
  const shown = (value: unknown) =>
    typeof value === "object"
      ? value && Object.keys(value).length > 0 && <Code value={value} />
      : String(value);
  return (
    <Card title="The run, as the API gives it" padded>
      <Facts
        of={Object.fromEntries(Object.entries(fields).map(([name, value]) => [name, shown(value)]))}
      />
    </Card>
  );
}
