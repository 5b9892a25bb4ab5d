// A form made from the vars and presets that a bot declares.

import { Bot } from "lucide-react";
import { useState } from "react";
import { useLocation } from "wouter";
import { api, named, type Schemas } from "../api/client";
import { useChange, useRead } from "../api/queries";
import { useSession } from "../api/session";
import { plain, visible } from "../ui/format";
import {
  BudgetInputs,
  budgetIn,
  Check,
  Form,
  filled,
  Input,
  Labelled,
  Submit,
  Typed,
  under,
  type Values,
} from "../ui/forms";
import { useAddress } from "../ui/hooks";
import { Card, Page } from "../ui/layout";
import { Paged } from "../ui/lists";
import { Empty, Loaded, Problem } from "../ui/states";
import { useBots } from "./Bots";

export function Launch() {
  const { bots } = useSession();
  const bot = useAddress().get("bot");
  return (
    <Page title="Launch a run" under="runs">
      <div className="narrow">
        <Card padded>
          {bots ? <BotChoice names={bots} /> : <AnyBotChoice />}
          {bot && <Inputs key={bot} bot={bot} />}
        </Card>
      </div>
    </Page>
  );
}

function AnyBotChoice() {
  return (
    <Paged query={useBots()}>{(bots) => <BotChoice names={bots.map((bot) => bot.name)} />}</Paged>
  );
}

function BotChoice({ names }: { names: string[] }) {
  const address = useAddress();
  const bot = address.get("bot");
  const choices = [...new Set(bot ? [...names, bot] : names)];
  if (choices.length === 0) {
    return (
      <Empty icon={Bot} title="There is no bot to launch">
        Store one with <code>botferry bots push</code>.
      </Empty>
    );
  }
  return (
    <Labelled label="Bot">
      {(id) => (
        <select
          id={id}
          value={bot ?? ""}
          onChange={(event) => address.set({ bot: event.target.value }, true)}
        >
          <option value="">Choose…</option>
          {choices.map((name) => (
            <option key={name} value={name}>
              {visible(name)}
            </option>
          ))}
        </select>
      )}
    </Labelled>
  );
}

const fallback = (value: unknown) => (value == null ? undefined : `Default: ${plain(value)}`);

function requestOf(values: Values): Schemas["LaunchRequest"] {
  const labels = (values.labels ?? "").split(",").filter((pair) => pair.trim());
  const split = (pair: string) => pair.split(/=(.*)/, 2).map((part) => part.trim());
  return {
    ...filled(under("launch.", values)),
    vars: filled(under("var.", values)),
    budget: budgetIn(values),
    labels: Object.fromEntries(labels.map(split)),
    without: Object.keys(under("without.", values)),
  };
}

function Inputs({ bot }: { bot: string }) {
  const [, navigate] = useLocation();
  const { bots } = useSession();
  const [preset, setPreset] = useState("");
  // A second click after a lost reply finds the first run.
  const [key] = useState(() => `console-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`);
  const inputs = useRead(["inputs", bot], () => api.GET("/api/bots/{name}/inputs", named(bot)));
  const launch = useChange(
    (values: Values) =>
      api.POST("/api/runs", { body: { ...requestOf(values), bot, idempotency_key: key } }),
    (run) => navigate(`/runs/${run.run_id}`),
  );
  return (
    <Loaded query={inputs}>
      {({ vars, presets, budget, waivers }) => (
        <Form onSubmit={launch.mutate}>
          {Object.keys(presets).length > 0 && (
            <Labelled label="Preset" hint="sets the defaults below">
              {(id) => (
                <select
                  id={id}
                  name="launch.preset"
                  value={preset}
                  onChange={(event) => setPreset(event.target.value)}
                >
                  <option value="">None</option>
                  {Object.keys(presets).map((name) => (
                    <option key={name} value={name}>
                      {visible(name)}
                    </option>
                  ))}
                </select>
              )}
            </Labelled>
          )}
          <fieldset>
            <legend>Vars</legend>
            {vars.length === 0 && <p className="note">This bot declares none.</p>}
            {vars.map((field) => (
              <Typed
                key={field.name}
                prefix="var."
                field={field}
                blank={fallback(presets[preset]?.[field.name] ?? field.default)}
              />
            ))}
          </fieldset>
          {Object.entries(waivers).map(([name, reason]) => (
            <Check key={name} name={`without.${name}`} required>
              Run without <code>{name}</code>: {visible(reason)}
            </Check>
          ))}
          <details>
            <summary>Labels, budget and more</summary>
            <div className="stack">
              <Input
                label="Labels"
                name="labels"
                placeholder="team=docs, ticket=42"
                pattern="[^=,]+=[^,]*(,[^=,]+=[^,]*)*"
              />
              <div className="pairs">
                {!bots && <Input label="Repository" name="launch.repo" placeholder="None" />}
                {!bots && (
                  <Input
                    label="Branch, tag or commit"
                    name="launch.ref"
                    placeholder="Its default branch"
                  />
                )}
                <Input label="Pool" name="launch.pool" placeholder="default" />
                <Input label="Timeout" name="launch.timeout" placeholder="Such as 30m" />
              </div>
              <BudgetInputs budget={budget} />
            </div>
          </details>
          <Problem error={launch.error} />
          <Submit isPending={launch.isPending}>Launch</Submit>
        </Form>
      )}
    </Loaded>
  );
}
