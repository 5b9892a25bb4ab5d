import { CalendarClock, Pause, Play, Zap } from "lucide-react";
import { Link, useParams } from "wouter";
import { api, named, type Schemas } from "../api/client";
import { CALM_MS, LIVE_MS, useChange, usePages, useRead } from "../api/queries";
import { useSession } from "../api/session";
import { dateTime, words } from "../ui/format";
import { Card, Page } from "../ui/layout";
import { Paged, Table } from "../ui/lists";
import { Empty, Loaded, Problem } from "../ui/states";
import { Facts, Prose, RunLink, Status, Tags, Time } from "../ui/values";

type Schedule = Schemas["ScheduleView"];

const NEXT_TIMES = 5;

function State({ of }: { of: Schedule }) {
  return <Status of={of.paused ? "paused" : "active"} />;
}

export function Schedules() {
  const schedules = usePages(
    ["schedules"],
    (cursor) => api.GET("/api/schedules", { params: { query: { cursor } } }),
    (page) => page.schedules,
    CALM_MS,
  );
  return (
    <Page title="Schedules" lead="Launches that recur.">
      <Card>
        <Paged query={schedules}>
          {(schedules) => (
            <Table
              rows={schedules}
              keyOf={(it) => it.name}
              empty={
                <Empty icon={CalendarClock} title="No schedules yet">
                  <code>botferry schedules --help</code> shows how to add one.
                </Empty>
              }
              columns={[
                [
                  "Schedule",
                  ({ name }) => (
                    <Link className="cover" href={`/schedules/${name}`}>
                      {name}
                    </Link>
                  ),
                ],
                ["State", (it) => <State of={it} />],
                ["Bot", (it) => it.bot, "minor"],
                ["When", (it) => <code>{it.cron}</code>, "minor"],
                ["Time zone", (it) => it.time_zone, "minor"],
                ["Next", (it) => (it.next ? <Time at={it.next} /> : "–"), "number"],
              ]}
            />
          )}
        </Paged>
      </Card>
    </Page>
  );
}

export function SchedulePage() {
  const { name } = useParams<{ name: string }>();
  const { may } = useSession();
  const schedule = useRead(
    ["schedule", name],
    () => api.GET("/api/schedules/{name}", named(name)),
    CALM_MS,
  );
  const isPaused = schedule.data?.paused;
  const trigger = useChange(() => api.POST("/api/schedules/{name}/trigger", named(name)));
  const toggle = useChange(() =>
    api.POST(`/api/schedules/{name}/${isPaused ? "resume" : "pause"}`, named(name)),
  );
  const actions = (
    <>
      {may("pause_schedule") && (
        <button type="button" disabled={toggle.isPending} onClick={() => toggle.mutate()}>
          {isPaused ? <Play /> : <Pause />}
          {isPaused ? "Resume" : "Pause"}
        </button>
      )}
      {may("trigger_schedule") && (
        <button
          type="button"
          className="primary"
          disabled={trigger.isPending}
          onClick={() => trigger.mutate()}
        >
          <Zap />
          Run now
        </button>
      )}
    </>
  );
  return (
    <Page
      title={name}
      under="schedules"
      badges={schedule.data && <State of={schedule.data} />}
      actions={schedule.data && actions}
    >
      <Problem error={trigger.error ?? toggle.error} />
      <Loaded query={schedule}>
        {(it) => (
          <>
            <div className="halves">
              <Card title="Settings" padded>
                <Facts
                  of={{
                    Bot: it.bot,
                    When: <code>{it.cron}</code>,
                    "Time zone": it.time_zone,
                    "If runs overlap": words(it.overlap),
                    "If times are missed": `${words(it.missed)}, after ${it.grace}`,
                    Vars: it.launch?.vars && <Tags of={it.launch.vars} />,
                  }}
                />
              </Card>
              <Card title={it.paused ? "Next times, once resumed" : "Next times"}>
                <NextTimes of={it} />
              </Card>
            </div>
            <Occurrences name={name} />
          </>
        )}
      </Loaded>
    </Page>
  );
}

function NextTimes({ of: { cron, time_zone, next } }: { of: Schedule }) {
  const times = useRead(["times", cron, time_zone, next], () =>
    api.GET("/api/schedule-times", { params: { query: { cron, time_zone, limit: NEXT_TIMES } } }),
  );
  return (
    <Loaded query={times}>
      {({ times }) => (
        <Table
          rows={times}
          keyOf={(time) => time}
          empty={<Empty title="It never fires again" />}
          columns={[
            ["Your time", (time) => dateTime(time)],
            ["From now", (time) => <Time at={time} />, "number"],
          ]}
        />
      )}
    </Loaded>
  );
}

function Occurrences({ name }: { name: string }) {
  const occurrences = usePages(
    ["occurrences", name],
    (cursor) =>
      api.GET("/api/schedules/{name}/occurrences", {
        params: { path: { name }, query: { cursor } },
      }),
    (page) => page.occurrences,
    LIVE_MS,
  );
  const outcome = ({ runs, reason }: Schemas["OccurrenceView"]) => (
    <>
      <div className="row wrap">
        {runs.map((run) =>
          run.run_id ? (
            <RunLink key={run.part} id={run.run_id} />
          ) : (
            <Prose key={run.part} text={run.reason?.message} />
          ),
        )}
      </div>
      <Prose text={reason?.message} />
    </>
  );
  return (
    <Card title="Occurrences">
      <Paged query={occurrences}>
        {(occurrences) => (
          <Table
            rows={occurrences}
            keyOf={(it) => it.id}
            empty={<Empty icon={CalendarClock} title="It has not fired yet" />}
            columns={[
              ["For", (it) => dateTime(it.scheduled_for)],
              ["Cause", (it) => words(it.cause), "minor"],
              ["Status", (it) => <Status of={it.status} />],
              ["Runs", outcome],
            ]}
          />
        )}
      </Paged>
    </Card>
  );
}
