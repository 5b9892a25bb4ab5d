import { Bot } from "lucide-react";
import { useState } from "react";
import { Link } from "wouter";
import { api, named, PAGE_ITEMS_MAX, type Schemas } from "../api/client";
import { useChange, usePages, useRead } from "../api/queries";
import { useSession } from "../api/session";
import { bytes, plain, shortDigest, some, visible } from "../ui/format";
import { Confirm } from "../ui/forms";
import { Card, Page } from "../ui/layout";
import { Paged, Table } from "../ui/lists";
import { Empty, Loaded } from "../ui/states";
import { Facts, Tag, Tags, Time } from "../ui/values";
import { LaunchLink } from "./Runs";

export function useBots() {
  return usePages(
    ["bots"],
    (cursor) => api.GET("/api/bots", { params: { query: { cursor, limit: PAGE_ITEMS_MAX } } }),
    (page) => page.bots,
  );
}

function TierTag({ tier }: { tier: Schemas["Tier"] }) {
  return <Tag tone={tier === "catalog" ? undefined : "info"}>{tier}</Tag>;
}

export function Bots() {
  return (
    <Page
      title="Bots"
      lead="A name stands for the team's bot, else the platform's, else the catalog's."
    >
      <Card>
        <Paged query={useBots()}>
          {(bots) => (
            <Table
              rows={bots}
              keyOf={(bot) => bot.name}
              empty={
                <Empty icon={Bot} title="No bots yet">
                  Store one with <code>botferry bots push</code>.
                </Empty>
              }
              columns={[
                [
                  "Bot",
                  ({ name }) => (
                    <Link className="cover" href={`/bots/${encodeURIComponent(name)}`}>
                      {visible(name)}
                    </Link>
                  ),
                ],
                ["Tier", (bot) => <TierTag tier={bot.tier} />],
                ["Hides", (bot) => bot.hides.join(", ") || "–", "minor"],
                ["Version", (bot) => bot.version ?? "–", "number"],
              ]}
            />
          )}
        </Paged>
      </Card>
    </Page>
  );
}

export function BotPage() {
  // The router decodes only in part, which loses the difference between `%` and an escape.
  const name = decodeURIComponent(location.pathname.split("/")[3] ?? "");
  const bot = useRead(["bot", name], () => api.GET("/api/bots/{name}", named(name)));
  const inputs = useRead(["inputs", name], () => api.GET("/api/bots/{name}/inputs", named(name)));
  return (
    <Page
      title={name}
      under="bots"
      badges={bot.data && <TierTag tier={bot.data.tier} />}
      actions={
        <>
          <Link className="button" href={`/runs?${new URLSearchParams({ bot: name })}`}>
            Its runs
          </Link>
          <LaunchLink bot={name} />
        </>
      }
    >
      <Card title="Versions">
        <Loaded query={bot}>{(bot) => <Versions bot={bot} />}</Loaded>
      </Card>
      <Card title="Vars and presets">
        <Loaded query={inputs}>
          {({ vars, presets }) => (
            <>
              <Table
                rows={vars}
                keyOf={(field) => field.name}
                empty={<Empty title="It declares no vars" />}
                columns={[
                  ["Var", (field) => <code>{field.name}</code>],
                  ["Type", (field) => field.choices.join(" | ") || field.type, "minor"],
                  ["Default", (field) => (field.default == null ? "–" : plain(field.default))],
                ]}
              />
              {Object.keys(presets).length > 0 && (
                <div className="padded ruled">
                  <Facts
                    of={Object.fromEntries(
                      Object.entries(presets).map(([name, vars]) => [
                        `Preset ${name}`,
                        <Tags key={name} of={vars} />,
                      ]),
                    )}
                  />
                </div>
              )}
            </>
          )}
        </Loaded>
      </Card>
    </Page>
  );
}

function Versions({ bot }: { bot: Schemas["BotDetail"] }) {
  const { may, role } = useSession();
  const [chosen, choose] = useState<number>();
  const platform = bot.tier === "platform";
  const mayChange = may("roll_back_bot") && (!platform || role === "platform");
  const rollBack = useChange(
    () =>
      api.POST("/api/bots/{name}/rollback", {
        ...named(bot.name),
        body: { version: chosen, platform },
      }),
    () => choose(undefined),
  );
  const state = ({ version }: Schemas["BotVersion"]) => {
    if (version === bot.version) return <Tag tone="good">current</Tag>;
    return mayChange ? (
      <button type="button" onClick={() => choose(version)}>
        Make current
      </button>
    ) : (
      "kept"
    );
  };
  return (
    <>
      <Table
        rows={bot.versions}
        keyOf={(it) => it.version}
        empty={
          <Empty icon={Bot} title="A bot of the catalog has no versions">
            It changes with the publisher's files.
          </Empty>
        }
        columns={[
          ["Version", (it) => <strong>{it.version}</strong>],
          ["Digest", (it) => <code title={it.digest}>{shortDigest(it.digest)}</code>, "minor"],
          ["Size", (it) => `${some(it.files, "file")}, ${bytes(it.bytes)}`, "minor"],
          ["Pushed by", (it) => it.pushed_by, "minor"],
          ["Pushed", (it) => <Time at={it.pushed_at} />],
          ["State", state, "number"],
        ]}
      />
      {chosen !== undefined && (
        <Confirm
          title={`Make version ${chosen} current?`}
          action="Make it current"
          change={rollBack}
          onClose={() => choose(undefined)}
        >
          New launches will use it. Runs that have begun keep their code.
        </Confirm>
      )}
    </>
  );
}
