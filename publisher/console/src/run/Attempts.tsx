// The attempts of a run, and what changed between one and the one before.

import { structuredPatch } from "diff";
import { Equal, Hourglass } from "lucide-react";
import { useMemo } from "react";
import type { Schemas } from "../api/client";
import { caps, cost, count, shortDigest, visible } from "../ui/format";
import { useAddress } from "../ui/hooks";
import { Card } from "../ui/layout";
import { LongList, Table } from "../ui/lists";
import { Empty, Loaded } from "../ui/states";
import { Facts, Tag, Time } from "../ui/values";
import { useWorkflow, type View } from "./view";

type Attempt = Schemas["Attempt"];
type Workflow = Schemas["WorkflowView"];

/** A comparison blocks the page. Past this many changed lines, a file is only named. */
const EDITS_MAX = 3000;

export function Attempts({ run, code }: View) {
  const address = useAddress();
  const numberOf = (attempt: Attempt) => run.attempts.indexOf(attempt) + 1;
  const before = (attempt: Attempt) => run.attempts[numberOf(attempt) - 2];
  const isChild = run.lineage?.relation === "delegation";
  const previous = code && before(code);
  const snapshot = (attempt: Attempt) => (
    <span className="row wrap">
      <code>{shortDigest(attempt.snapshot)}</code>
      {(before(attempt) ?? attempt).snapshot !== attempt.snapshot && <Tag tone="info">edited</Tag>}
    </span>
  );
  return (
    <>
      <Card>
        <Table
          rows={run.attempts}
          keyOf={(attempt) => attempt.id}
          isChosen={(attempt) => attempt === code}
          empty={<Empty icon={Hourglass} title="No runner has taken this run yet" />}
          columns={[
            [
              "Attempt",
              (it) => (
                <button
                  type="button"
                  className="cover"
                  onClick={() => address.set({ attempt: `${numberOf(it)}` })}
                >
                  Attempt {numberOf(it)}
                </button>
              ),
            ],
            ["Snapshot", snapshot],
            ["Epoch", (it) => it.epoch, "minor"],
            [
              isChild ? "Root's tokens" : "Tokens",
              (it) => count(it.usage?.tokens ?? 0),
              "minor number",
            ],
            [isChild ? "Root's cost" : "Cost", (it) => cost(it.usage), "minor number"],
            ["Started", (it) => <Time at={it.started_at} />, "number"],
          ]}
        />
      </Card>
      {previous && (
        <Card title={`From attempt ${numberOf(previous)} to attempt ${numberOf(code)}`}>
          <Settings from={previous} to={code} />
          {previous.snapshot === code.snapshot ? (
            <Empty icon={Equal} title="The code is the same" />
          ) : (
            <Edits run={run} from={previous} to={code} />
          )}
        </Card>
      )}
    </>
  );
}

function Settings({ from, to }: { from: Attempt; to: Attempt }) {
  const [old, now] = [from, to].map(
    ({ runner, epoch, budget, bundles = {} }): Record<string, string> => {
      const sources = Object.entries(bundles).map(([name, it]) => [
        `Bot ${name}`,
        `${it.tier} ${it.version ?? ""}`,
      ]);
      return { Runner: runner, Epoch: `${epoch}`, ...Object.fromEntries(sources), ...caps(budget) };
    },
  );
  const changed = Object.keys({ ...old, ...now }).filter((name) => old?.[name] !== now?.[name]);
  if (changed.length === 0) return null;
  return (
    <div className="padded">
      <Facts
        of={Object.fromEntries(
          changed.map((name) => [name, `${old?.[name] ?? "none"} → ${now?.[name] ?? "none"}`]),
        )}
      />
    </div>
  );
}

function Edits({ run, from, to }: { run: Schemas["RunDetail"]; from: Attempt; to: Attempt }) {
  const [old, now] = [useWorkflow(run, from), useWorkflow(run, to)];
  return (
    <Loaded query={old}>
      {(old) => <Loaded query={now}>{(now) => <Diff old={old} now={now} />}</Loaded>}
    </Loaded>
  );
}

/** By their paths within the root directory, whose name may differ between attempts. */
function filesOf({ sources, collection: { root } }: Workflow) {
  return new Map(
    sources.map((file) => [
      file.path.startsWith(`${root}/`) ? file.path.slice(root.length + 1) : `../${file.path}`,
      file,
    ]),
  );
}

/** The lines of a unified diff. A file's heading starts with `=`. */
function differences(old: Workflow, now: Workflow): string[] {
  const [before, after] = [filesOf(old), filesOf(now)];
  return [...new Set([...before.keys(), ...after.keys()])].sort().flatMap((path) => {
    const [a, b] = [before.get(path), after.get(path)];
    if (a?.digest === b?.digest)
      return a?.executable === b?.executable ? [] : [`=${path}: its executable bit changed`];
    const [from, to] = [a ? a.text : "", b ? b.text : ""];
    const patch =
      from != null &&
      to != null &&
      structuredPatch("", "", from, to, "", "", { context: 3, maxEditLength: EDITS_MAX });
    const heading = `=${path}${a ? (b ? "" : ", removed") : ", added"}`;
    if (!patch) return [`${heading}: too large or binary to compare here; use botferry runs diff`];
    return [heading, ...patch.hunks.flatMap((hunk) => [`@ line ${hunk.newStart}`, ...hunk.lines])];
  });
}

function Diff({ old, now }: { old: Workflow; now: Workflow }) {
  const lines = useMemo(() => differences(old, now), [old, now]);
  return (
    <LongList label="Changes of the code" items={lines} rowPixels={22}>
      {(line) => (
        <div className="line" data-sign={line[0]}>
          <span className="text">{visible(line.replace(/^=|\r$/g, ""))}</span>
        </div>
      )}
    </LongList>
  );
}
