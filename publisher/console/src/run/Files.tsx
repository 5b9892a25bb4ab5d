// What a run produced, and where each file came from. Content only ever downloads.

import { Download, File, FolderOpen, X } from "lucide-react";
import { api, PAGE_ITEMS_MAX, type Schemas } from "../api/client";
import { LIVE_MS, usePages, useRead } from "../api/queries";
import { bytes, shortDigest, visible, words } from "../ui/format";
import { useAddress } from "../ui/hooks";
import { Card } from "../ui/layout";
import { Paged, Table } from "../ui/lists";
import { Empty, Loaded, Notice } from "../ui/states";
import { RunLink, Status, Tag, Time } from "../ui/values";
import type { View } from "./view";

type FileRecord = Schemas["FileRecord"];

const CHAIN_MAX = 100;
const RECORDS_PER_PAGE = 100;
/** For asking about a path that holds no bytes. */
const NO_BYTES = "0".repeat(64);

const VERDICTS: Record<Schemas["ProvenanceStatus"], string> = {
  exact: "The newest record of this path has these bytes.",
  stale: "The path has since got other bytes, or was deleted.",
  unknown: "Nothing is on record at this path.",
  gap: "The newest change of this path has no known origin.",
};

const producer = ({ cause }: FileRecord) =>
  cause.operations.map((it) => it.node).join(", ") || "nobody known";

export function Files({ run, attempt }: View) {
  const address = useAddress();
  const id = run.run_id;
  const interval = run.status === "running" ? 2 * LIVE_MS : undefined;
  const files = usePages(
    ["files", id],
    (cursor) =>
      api.GET("/api/runs/{id}/files", {
        params: { path: { id }, query: { cursor, limit: PAGE_ITEMS_MAX } },
      }),
    (page) => page.files.filter((file) => file.kind !== "directory"),
    interval,
  );
  const query = { attempt: attempt?.id, limit: RECORDS_PER_PAGE };
  const records = usePages(
    ["records", id, query],
    (cursor) =>
      api.GET("/api/runs/{id}/provenance/records", {
        params: { path: { id }, query: { ...query, cursor } },
      }),
    (page) => page.records,
    interval,
  );
  const name = (path: string, sha256?: string | null, root?: Schemas["FileRoot"]) => (
    <button
      type="button"
      className="cover"
      onClick={() => address.set({ path, sha256: sha256 ?? "", root }, true)}
    >
      <File />
      {visible(path)}
    </button>
  );
  const download = ({ path, kind }: Schemas["WorkspaceFile"]) =>
    kind === "file" && (
      <a
        className="button quiet"
        aria-label={`Download ${visible(path)}`}
        download={path.split("/").at(-1)}
        href={`/api/runs/${id}/files/${path.split("/").map(encodeURIComponent).join("/")}`}
      >
        <Download />
      </a>
    );
  const work = run.repository?.work;
  const commits =
    work &&
    (["bundle", "patch"] as const)
      .filter((form) => work[form])
      .map((form) => (
        <a
          key={form}
          className="button"
          href={`/api/runs/${id}/${form}`}
          download={`${id}.${form}`}
        >
          <Download />
          Git {form}
        </a>
      ));
  const path = address.get("path");
  // Only a record names a root. The checkpoint's files are the latest, whichever attempt is chosen.
  const isOfRecord = !!address.get("root");
  return (
    <div className={path && "split detail"}>
      <div className="stack">
        <Card title="Files at the run's last checkpoint" actions={commits}>
          <Paged query={files}>
            {(files) => (
              <Table
                rows={files}
                keyOf={(file) => file.path}
                isChosen={(file) => file.path === path}
                empty={
                  <Empty icon={FolderOpen} title="No files">
                    What its tools write to the workspace appears here.
                  </Empty>
                }
                columns={[
                  ["Path", (file) => name(file.path, file.sha256)],
                  [
                    "SHA-256",
                    (file) => file.sha256 && <code>{shortDigest(file.sha256)}</code>,
                    "minor",
                  ],
                  [
                    "Size",
                    (file) =>
                      file.kind === "file" ? bytes(file.bytes) : <Tag>{words(file.kind)}</Tag>,
                    "number",
                  ],
                  ["Get", download, "number"],
                ]}
              />
            )}
          </Paged>
        </Card>
        <Card title={attempt ? "Changes in this attempt" : "Changes, oldest first"}>
          <Paged query={records}>
            {(records) => (
              <Table
                rows={records}
                keyOf={(it) => it.digest}
                empty={<p className="padded note">No change is on record.</p>}
                columns={[
                  ["Path", ({ record }) => name(record.path, record.sha256, record.root)],
                  [
                    "Change",
                    ({ record }) =>
                      record.gap ? (
                        <Tag tone="warn">{`gap: ${words(record.gap.reason)}`}</Tag>
                      ) : (
                        <Tag>{record.operation}</Tag>
                      ),
                  ],
                  ["By", producer, "minor"],
                  ["When", (it) => <Time at={it.cause.at} />, "minor number"],
                ]}
              />
            )}
          </Paged>
        </Card>
      </div>
      {path && <Chain id={id} path={path} attempt={isOfRecord ? attempt?.id : undefined} />}
    </div>
  );
}

function Chain({ id, path, attempt }: { id: string; path: string; attempt?: string }) {
  const address = useAddress();
  const root: Schemas["FileRoot"] =
    address.get("root") === "run-artifact" ? "run-artifact" : "worktree";
  // A child's artifact is recorded as `RUN/NAME`, and asked about by its name.
  const [, owner = id, name = path] =
    (root === "run-artifact" && /^([^/]+)\/(.*)/.exec(path)) || [];
  const params = {
    path: { id: owner },
    query: {
      path: name,
      sha256: address.get("sha256") ?? NO_BYTES,
      root,
      attempt,
      chain: CHAIN_MAX,
    },
  };
  const provenance = useRead(["provenance", params], () =>
    api.GET("/api/runs/{id}/provenance", { params }),
  );
  const close = (
    <button
      type="button"
      className="quiet"
      aria-label="Close the chain"
      onClick={() => address.set({ path: "", sha256: "", root: "" }, true)}
    >
      <X />
    </button>
  );
  return (
    <Card title={`Origin of ${path}`} actions={close} padded>
      <Loaded query={provenance}>
        {({ status, chain, gaps, baseline, has_more, evidence }) => (
          <>
            <p>
              <Status of={status} /> {VERDICTS[status]}
            </p>
            {gaps.length > 0 && (
              <Notice
                tone="warn"
                title={`Gaps: ${gaps.map((gap) => `${gap.code} (${gap.reason})`).join(", ")}`}
              />
            )}
            <ol className="chain">
              {chain.map((link) => (
                <ChainLink key={link.digest} link={link} runId={id} />
              ))}
              {baseline && (
                <li>
                  <strong>{words(baseline.source)}</strong>
                  <span className="note">
                    {visible(baseline.path)} at{" "}
                    {shortDigest(baseline.commit ?? baseline.snapshot ?? "")}
                  </span>
                </li>
              )}
            </ol>
            {has_more && (
              <p className="note">
                These are the newest {CHAIN_MAX}. The list of changes has the earlier ones.
              </p>
            )}
            <p className="note">
              Evidence <code title={evidence.digest}>{shortDigest(evidence.digest)}</code>
            </p>
          </>
        )}
      </Loaded>
    </Card>
  );
}

function ChainLink({ link, runId }: { link: FileRecord; runId: string }) {
  const { record, cause } = link;
  const by = cause.operations[0]?.run_id ?? cause.root_run_id;
  return (
    <li data-tone={record.gap ? "warn" : "info"}>
      <span>
        <strong>{words(record.operation)}</strong> {visible(record.path)}
        {record.from && ` from ${visible(Object.values(record.from).join())}`}
      </span>
      <span className="note">
        by {visible(producer(link))}{" "}
        {by !== runId && (
          <>
            in <RunLink id={by} />
          </>
        )}{" "}
        · {record.source} · <Time at={cause.at} />
      </span>
      {record.sha256 && (
        <span className="note mono">
          {shortDigest(record.sha256)} · {bytes(record.bytes ?? 0)}
        </span>
      )}
    </li>
  );
}
