import { CornerDownRight, Play, Plus } from "lucide-react";
import { Link } from "wouter";
import { api, type Schemas } from "../api/client";
import { LIVE_MS, usePages } from "../api/queries";
import { useSession } from "../api/session";
import { cost, shortId, visible, words } from "../ui/format";
import { Filter } from "../ui/forms";
import { useAddress } from "../ui/hooks";
import { Card, Page } from "../ui/layout";
import { Paged, Table } from "../ui/lists";
import { Empty } from "../ui/states";
import { Elapsed, Status, Tag, Tags, Time } from "../ui/values";

const STATUSES: Schemas["Status"][] = [
  "queued",
  "running",
  "paused",
  "completed",
  "failed",
  "cancelled",
  "timed_out",
];

export function LaunchLink({ bot }: { bot?: string }) {
  if (!useSession().may("launch_run")) return null;
  return (
    <Link
      className="button primary"
      href={bot ? `/launch?${new URLSearchParams({ bot })}` : "/launch"}
    >
      <Plus />
      Launch a run
    </Link>
  );
}

/** A child's id starts with its root's, so the API lists it just before that. */
function rootsFirst(runs: Schemas["RunSummary"][]) {
  const ordered: typeof runs = [];
  for (const run of runs) {
    const children = ordered.findLastIndex((other) => !other.run_id.startsWith(run.run_id)) + 1;
    ordered.splice(children, 0, run);
  }
  return ordered;
}

export function Runs() {
  const address = useAddress();
  const status = STATUSES.find((status) => status === address.get("status"));
  const filter = {
    status,
    bot: address.get("bot"),
    label: address.get("label"),
    repo: address.get("repo"),
  };
  const runs = usePages(
    ["runs", filter],
    (cursor) => api.GET("/api/runs", { params: { query: { ...filter, cursor } } }),
    (page) => page.runs,
    LIVE_MS,
  );
  const empty = Object.values(filter).some(Boolean) ? (
    <Empty title="No run matches">
      Names must match exactly. <Link href="/runs">Clear the filters</Link>
    </Empty>
  ) : (
    <Empty icon={Play} title="No runs yet">
      Runs appear here as they are launched, such as with <code>botferry run</code>.
    </Empty>
  );
  return (
    <Page title="Runs" lead="Newest first, and live." actions={<LaunchLink bot={filter.bot} />}>
      <Card
        actions={
          <>
            <select
              aria-label="Status"
              value={status ?? ""}
              onChange={(event) => address.set({ status: event.target.value })}
            >
              <option value="">Any status</option>
              {STATUSES.map((status) => (
                <option key={status} value={status}>
                  {words(status)}
                </option>
              ))}
            </select>
            <Filter name="bot" label="Bot" />
            <Filter name="label" label="label=value" />
            <Filter name="repo" label="Repository" />
          </>
        }
      >
        <Paged query={runs}>
          {(runs) => (
            <Table
              rows={rootsFirst(runs)}
              keyOf={(run) => run.run_id}
              empty={empty}
              columns={[
                ["Run", (run) => <Name run={run} />],
                ["Status", (run) => <Status of={run.status} />],
                ["Labels", (run) => <Tags of={run.labels} />, "minor"],
                ["Cost", (run) => cost(run.usage), "minor number"],
                [
                  "Duration",
                  (run) => <Elapsed from={run.started_at} to={run.ended_at} />,
                  "minor number",
                ],
                ["Launched", (run) => <Time at={run.created_at} />, "number"],
              ]}
            />
          )}
        </Paged>
      </Card>
    </Page>
  );
}

function Name({ run }: { run: Schemas["RunSummary"] }) {
  const relation = run.lineage?.relation;
  return (
    <>
      <div className="row wrap">
        <Link className="cover" href={`/runs/${run.run_id}`}>
          {relation === "delegation" && <CornerDownRight role="img" aria-label="Child run" />}
          {visible(run.bot)}
        </Link>
        <span className="note mono">{shortId(run.run_id)}</span>
        {relation && relation !== "delegation" && <Tag>{relation}</Tag>}
        {run.rehearsal && <Tag>rehearsal</Tag>}
      </div>
      {run.reason && (
        <div className="note reason">{visible(run.reason.message.replaceAll("`", ""))}</div>
      )}
    </>
  );
}
