import { useState } from "react";
import { api, type Schemas } from "../api/client";
import { CALM_MS, LIVE_MS, useRead } from "../api/queries";
import { count } from "../ui/format";
import { Card, Page, Stat } from "../ui/layout";
import { Table } from "../ui/lists";
import { Plot } from "../ui/Plot";
import { Empty, Loaded, Notice } from "../ui/states";
import { Prose, Tag, Time } from "../ui/values";
import { Builds, Promote, roleOf, total } from "./Promote";

const BACKLOG = { Queued: "#d98a1f", Running: "#4c7cf0" };
const THROUGHPUT = { Completed: "#22a36b", Failed: "#e5534b" };

export default function Fleet() {
  const rollout = useRead(["rollout"], () => api.GET("/api/rollout"), 2 * LIVE_MS);
  return (
    <Page title="Fleet" lead="Publishers and runners of all tenants, by epoch and version.">
      <Loaded query={rollout}>
        {(status) => (
          <>
            <Rollout status={status} />
            <Totals status={status} />
            <Plots />
            <Processes status={status} />
            <div className="halves">
              <Card title="Builds">
                <Builds builds={status.builds} />
              </Card>
              <Queues status={status} />
            </div>
            {status.holds.length > 0 && <Holds holds={status.holds} />}
          </>
        )}
      </Loaded>
    </Page>
  );
}

type Of = { status: Schemas["RolloutStatus"] };

function Rollout({ status }: Of) {
  const [promoted, promote] = useState<number>();
  const newest = Math.max(...status.processes.map((group) => group.epoch));
  const hasCanary = newest > status.mark;
  return (
    <>
      {status.alert && <Notice tone="bad" title={status.alert} />}
      {!status.next_step.startsWith("none") && (
        <Notice
          tone="info"
          title={hasCanary ? `Epoch ${newest} is serving as a canary` : "The fleet needs a step"}
        >
          <div className="row spread wrap">
            <Prose text={`Next: ${status.next_step}`} />
            {hasCanary && (
              <button type="button" className="primary" onClick={() => promote(newest)}>
                Promote epoch {newest}…
              </button>
            )}
          </div>
        </Notice>
      )}
      {promoted !== undefined && (
        <Promote epoch={promoted} status={status} onClose={() => promote(undefined)} />
      )}
    </>
  );
}

function Totals({ status }: Of) {
  const ready = (role: Schemas["Group"]["role"]) => {
    const groups = status.processes.filter((group) => group.role === role);
    return {
      detail: `ready, of ${total(groups, (it) => it.count)}`,
      children: total(groups, (it) => it.ready),
    };
  };
  return (
    <div className="card stats">
      <Stat name="Mark" detail={`writing version ${status.write_version}`}>
        Epoch {status.mark}
      </Stat>
      <Stat name="Publishers" {...ready("publisher")} />
      <Stat name="Runners" {...ready("runner")} />
      <Stat
        name="Queued"
        detail={`and ${count(total(status.queued, (it) => it.kept_back ?? 0))} kept back`}
      >
        {count(total(status.queued, (it) => it.runs))}
      </Stat>
    </div>
  );
}

function Plots() {
  const activity = useRead(["activity"], () => api.GET("/api/activity"), CALM_MS / 2);
  return (
    <Loaded query={activity}>
      {({ samples }) => {
        const times = samples.map((sample) => Date.parse(sample.at) / 1000);
        const column = (name: "queued" | "running" | "completed" | "failed") =>
          samples.map((sample) => sample[name]);
        const rate = (name: "completed" | "failed") =>
          column(name).map((ended, index) => {
            const seconds = (times[index] ?? 0) - (times[index - 1] ?? 0);
            return index > 0 ? Math.round((ended * 60) / seconds) : null;
          });
        const early = samples.length < 2 && (
          <Empty title="Too few samples yet">This publisher takes one every ten seconds.</Empty>
        );
        return (
          <div className="halves">
            <Card title="Backlog" actions={<span className="note">runs</span>}>
              {early || (
                <Plot
                  label="Queued and running runs over the last hour"
                  series={BACKLOG}
                  data={[times, column("queued"), column("running")]}
                />
              )}
            </Card>
            <Card title="Throughput" actions={<span className="note">runs a minute</span>}>
              {early || (
                <Plot
                  label="Runs that ended each minute over the last hour"
                  series={THROUGHPUT}
                  data={[times, rate("completed"), rate("failed")]}
                />
              )}
            </Card>
          </div>
        );
      }}
    </Loaded>
  );
}

function Processes({ status: { processes, mark } }: Of) {
  const standing = ({ epoch }: Schemas["Group"]) => {
    if (epoch === mark) return <Tag tone="good">in service</Tag>;
    return epoch > mark ? <Tag tone="info">canary</Tag> : <Tag tone="warn">retired</Tag>;
  };
  return (
    <Card title="Processes">
      <Table
        rows={processes.toSorted((a, b) => b.epoch - a.epoch)}
        keyOf={({ count, ready, ...identity }) => JSON.stringify(identity)}
        columns={[
          ["Role", roleOf],
          ["Epoch", (group) => group.epoch],
          ["Standing", standing],
          ["Build", (group) => <code>{group.build}</code>, "minor"],
          ["Reads versions", ({ window }) => `${window.min} to ${window.max}`, "minor"],
          ["Ready", (group) => `${group.ready} of ${group.count}`, "number"],
        ]}
      />
    </Card>
  );
}

function Queues({ status }: Of) {
  return (
    <Card title="Queues">
      <Table
        rows={status.queued}
        keyOf={(queue) => `${queue.pool} ${queue.version}`}
        empty={<p className="padded note">No run is queued.</p>}
        columns={[
          ["Pool", (queue) => queue.pool],
          ["Version", (queue) => queue.version],
          ["Queued", (queue) => count(queue.runs), "number"],
          ["Kept back", (queue) => count(queue.kept_back ?? 0), "number"],
        ]}
      />
    </Card>
  );
}

function Holds({ holds }: { holds: Schemas["Hold"][] }) {
  const scope = ({ tenant, reason, actor, by_platform, at, ...scope }: Schemas["Hold"]) =>
    Object.entries(scope).flat().join(" ");
  return (
    <Card title="Holds">
      <Table
        rows={holds}
        keyOf={(hold) => `${hold.tenant} ${scope(hold)}`}
        columns={[
          ["On", scope],
          ["Reason", (hold) => hold.reason ?? "–"],
          ["Tenant", (hold) => hold.tenant, "minor"],
          ["By", (hold) => hold.actor, "minor"],
          ["Since", (hold) => <Time at={hold.at} />, "number"],
        ]}
      />
    </Card>
  );
}
