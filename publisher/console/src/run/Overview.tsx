// A run at a glance: its time and spend, where it came from, and what came of it.

import { useState } from "react";
import { Link } from "wouter";
import { api, ofRun, type Schemas } from "../api/client";
import { LIVE_MS, useRead } from "../api/queries";
import { caps, cost, count, dollars, shortDigest, some, visible, words } from "../ui/format";
import { Card, Part, Stat } from "../ui/layout";
import { Elapsed, Facts, Prose, RunLink, StatusIcon, Time } from "../ui/values";
import { isStep } from "./fold";
import { useWorkflow, type View } from "./view";

/** No node starts from this share of a cap on. */
const NEAR_CAP = 0.9;
/** Each child that is shown is a request. */
const CHILDREN_PER_CLICK = 10;

/** An attempt's budget is its root's, and a child's own is in its workflow. */
function useBudget({ run, code }: View) {
  const own = useWorkflow(run, code).data?.budget;
  return (run.lineage?.relation === "delegation" ? own : (code?.budget ?? own)) ?? {};
}

function Meter({
  name,
  used,
  cap,
  unit,
}: {
  name: string;
  used: number;
  cap: unknown;
  unit: (amount: number) => string;
}) {
  if (typeof cap !== "number") return "No cap";
  return (
    <>
      <meter
        aria-label={`${name} against the cap`}
        value={used}
        max={cap}
        high={cap * NEAR_CAP}
        optimum={0}
      />
      {unit(used)} of {unit(cap)} in all
    </>
  );
}

/** The figures are the chosen attempt's. The meters are the whole run's, as the caps are. */
export function Figures(view: View) {
  const { run, attempt, story } = view;
  const budget = useBudget(view);
  const isChild = run.lineage?.relation === "delegation";
  const usage = attempt && !isChild ? attempt.usage : run.usage;
  // A child's spend is not recorded by attempt.
  const scope = attempt && isChild ? ", all attempts" : "";
  const isOver = attempt && (attempt.id !== run.attempts.at(-1)?.id || run.status !== "running");
  const stop = story.events.findLast(
    (event) => event.type.startsWith("run_") && event.type !== "run_queued",
  );
  const end = story.operations.findLast((it) => it.end)?.end;
  const last = [stop?.at, end?.at].filter(Boolean).sort().at(-1);
  const failures = story.operations.filter((it) => it.status === "failed" && !isStep(it)).length;
  const from = attempt?.started_at ?? run.started_at;
  return (
    <div className="card stats">
      <Stat
        name="Duration"
        detail={
          from ? (
            <>
              Started <Time at={from} />
            </>
          ) : (
            "Not started"
          )
        }
      >
        <Elapsed from={from} to={isOver ? (last ?? from) : run.ended_at} />
      </Stat>
      <Stat
        name="Operations"
        detail={failures ? `${count(failures)} failed` : some(story.events.length, "event")}
      >
        {count(story.operations.length)}
      </Stat>
      <Stat
        name={`Cost${scope}`}
        detail={
          <Meter
            name="Cost"
            used={run.usage?.known_cost_usd ?? 0}
            cap={budget.max_cost_usd}
            unit={dollars}
          />
        }
      >
        {cost(usage)}
      </Stat>
      <Stat
        name={`Tokens${scope}`}
        detail={
          <Meter name="Tokens" used={run.usage?.tokens ?? 0} cap={budget.max_tokens} unit={count} />
        }
      >
        {count(usage?.tokens ?? 0)}
      </Stat>
    </div>
  );
}

export function Overview(view: View) {
  const { run, code, story } = view;
  const budget = caps(useBudget(view));
  const [childrenShown, showChildren] = useState(CHILDREN_PER_CLICK);
  const bundles = Object.entries(code?.bundles ?? run.bundles ?? {});
  const notices = story.events.filter((event) => event.type === "notice");
  const { lineage, repository } = run;
  return (
    <Card title="Overview" padded>
      <Facts
        of={{
          [lineage && lineage.relation !== "delegation"
            ? `${words(lineage.relation)} of`
            : "Parent"]: lineage && <RunLink id={lineage.parent_run_id} />,
          "Retried as": run.retried_as && <RunLink id={run.retried_as} />,
          Code:
            bundles.length > 0 &&
            bundles.map(([name, { tier, version }]) => (
              <div key={name}>
                {visible(name)}{" "}
                <span className="note">
                  {tier}
                  {version && ` v${version}`}
                </span>
              </div>
            )),
          Snapshot: <code>{shortDigest(code?.snapshot ?? run.snapshot)}</code>,
          Repository: repository && `${repository.url} at ${shortDigest(repository.commit)}`,
          Pool: run.pool,
          Epoch: code?.epoch,
          Without: run.without.join(", "),
        }}
      />
      {Object.keys(budget).length > 0 && (
        <Part title="Budget">
          <Facts of={budget} />
        </Part>
      )}
      {story.childIds.length > 0 && (
        <Part title="Child runs">
          {story.childIds.slice(0, childrenShown).map((id) => (
            <Child key={id} id={id} parent={run} />
          ))}
          {story.childIds.length > childrenShown && (
            <button type="button" onClick={() => showChildren(childrenShown + CHILDREN_PER_CLICK)}>
              Show more of {count(story.childIds.length)}
            </button>
          )}
        </Part>
      )}
      {notices.length > 0 && (
        <Part title="Notices">
          {notices.map((notice) => (
            <Prose key={notice.seq} text={notice.data.message} />
          ))}
        </Part>
      )}
      <p className="note">Choose a node to see its input, output, logs and conversation.</p>
    </Card>
  );
}

export function Child({ id, parent }: { id: string; parent: Schemas["RunSummary"] }) {
  const { data } = useRead(
    ["run", id],
    () => api.GET("/api/runs/{id}", ofRun(id)),
    parent.status === "running" ? 2 * LIVE_MS : undefined,
  );
  if (!data) return <RunLink id={id} />;
  return (
    <div className="row">
      <StatusIcon of={data.status} />
      <Link className="grow clip" href={`/runs/${id}`}>
        {visible(data.bot)}
      </Link>
      <span className="note">
        <Elapsed from={data.started_at} to={data.ended_at} />
      </span>
    </div>
  );
}
