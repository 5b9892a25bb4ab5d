// The steps before a promotion. They inform; the server alone decides whether it is safe.

import { api, type Schemas } from "../api/client";
import { useChange } from "../api/queries";
import { count } from "../ui/format";
import { Check, Form, Submit } from "../ui/forms";
import { Card, Dialog, Part } from "../ui/layout";
import { Table } from "../ui/lists";
import { Problem } from "../ui/states";
import { Prose, Tag } from "../ui/values";

type Group = Schemas["Group"];

export const roleOf = (group: Group) =>
  group.role === "runner" ? `Runner of pool ${group.pool}` : "Publisher";

export function total<T>(items: T[], amount: (item: T) => number): number {
  return items.reduce((sum, item) => sum + amount(item), 0);
}

export function Builds({ builds }: { builds: Schemas["BuildRecord"][] }) {
  return (
    <Table
      rows={builds.toReversed()}
      keyOf={(it) => `${it.epoch} ${it.build}`}
      columns={[
        ["Epoch", (it) => it.epoch],
        ["Build", (it) => <code>{it.build}</code>, "minor"],
        ["Completed", (it) => count(it.completed), "number"],
        ["Failed", (it) => count(it.failed), "number"],
        ["Crashes", (it) => count(it.lost_leases), "number"],
      ]}
    />
  );
}

export function Promote({
  epoch,
  status,
  onClose,
}: {
  epoch: number;
  status: Schemas["RolloutStatus"];
  onClose: () => void;
}) {
  const promote = useChange(() => api.POST("/api/rollout/promote", { body: { epoch } }), onClose);
  const serving = status.processes.filter((group) => group.epoch >= status.mark);
  const roles = [...Map.groupBy(serving, roleOf)].map(([name, groups]) => ({
    name,
    heirs: total(groups, (group) => (group.epoch === epoch ? group.ready : 0)),
    retiring: total(groups, (group) => (group.epoch < epoch ? group.count : 0)),
  }));
  const verdict = ({ heirs, retiring }: (typeof roles)[number]) => {
    if (heirs === 0) return <Tag tone="bad">no successor</Tag>;
    return heirs < retiring ? <Tag tone="warn">less capacity</Tag> : <Tag tone="good">covered</Tag>;
  };
  return (
    <Dialog title={`Promote epoch ${epoch}`} onClose={onClose}>
      <Part title="1. Does each role have a successor?">
        <Card>
          <Table
            rows={roles}
            keyOf={(role) => role.name}
            columns={[
              ["Role", (role) => role.name],
              ["Retiring", (role) => role.retiring, "minor number"],
              ["Ready", (role) => role.heirs, "number"],
              ["Verdict", verdict, "number"],
            ]}
          />
        </Card>
      </Part>
      <Part title="2. How has the canary fared?">
        <Card>
          <Builds builds={status.builds.filter((build) => build.epoch >= status.mark)} />
        </Card>
      </Part>
      <Part title="3. Raise the mark">
        <Prose
          text={`Processes below epoch ${epoch} will take no more work, and hand their runs over between steps. Remove them afterwards.`}
        />
        <Form onSubmit={() => promote.mutate()}>
          <Check required>
            The mark never falls. To roll back, I will deploy under epoch {epoch + 1}.
          </Check>
          <Problem error={promote.error} />
          <Submit isPending={promote.isPending}>
            {promote.isPending ? "Waiting for every process…" : "Promote"}
          </Submit>
        </Form>
      </Part>
    </Dialog>
  );
}
