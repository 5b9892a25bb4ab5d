import { useState } from "react";
import { api, type Schemas } from "../api/client";
import { CALM_MS, usePages } from "../api/queries";
import { visible } from "../ui/format";
import { Filter } from "../ui/forms";
import { useAddress } from "../ui/hooks";
import { Card, Dialog, Page } from "../ui/layout";
import { Paged, Table } from "../ui/lists";
import { Empty } from "../ui/states";
import { Code, RunLink, Time } from "../ui/values";

export function Audit() {
  const { get } = useAddress();
  const [shown, show] = useState<Schemas["AuditRow"]>();
  const filter = { action: get("action"), actor: get("actor"), target: get("target") };
  const rows = usePages(
    ["audit", filter],
    (cursor) => api.GET("/api/audit", { params: { query: { ...filter, cursor } } }),
    (page) => page.audit,
    CALM_MS,
  );
  const isOfRun = (row: Schemas["AuditRow"]) => ["run.launched", "run.forked"].includes(row.action);
  return (
    <Page title="Audit log" lead="Who launched and changed what, newest first.">
      <Card
        actions={
          <>
            <Filter name="action" label="Action" />
            <Filter name="actor" label="Actor" />
            <Filter name="target" label="Target" />
          </>
        }
      >
        <Paged query={rows}>
          {(rows) => (
            <Table
              rows={rows}
              keyOf={(row) => row.id}
              empty={
                <Empty title="No rows">A filter must match exactly, as run.launched does.</Empty>
              }
              columns={[
                [
                  "Action",
                  (row) => (
                    <button type="button" className="cover" onClick={() => show(row)}>
                      {visible(row.action)}
                    </button>
                  ),
                ],
                ["Target", (row) => (isOfRun(row) ? <RunLink id={row.target} /> : row.target)],
                ["Actor", (row) => row.actor, "minor"],
                ["Address", (row) => row.ip ?? "–", "minor"],
                ["When", (row) => <Time at={row.at} />, "number"],
              ]}
            />
          )}
        </Paged>
      </Card>
      {shown && (
        <Dialog title={shown.action} onClose={() => show(undefined)}>
          <Code value={shown} />
        </Dialog>
      )}
    </Page>
  );
}
