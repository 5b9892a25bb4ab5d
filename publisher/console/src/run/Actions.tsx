// Steering. A button exists only where the role, and the run's state, allow it.

import { Ban, GitFork, Pause, Play, Repeat, RotateCw } from "lucide-react";
import { useState } from "react";
import { useLocation } from "wouter";
import { api, ofRun, type Schemas } from "../api/client";
import { useChange } from "../api/queries";
import { useSession } from "../api/session";
import {
  BudgetInputs,
  budgetIn,
  Confirm,
  Form,
  filled,
  Submit,
  Typed,
  under,
  type Values,
} from "../ui/forms";
import { Dialog } from "../ui/layout";
import { Loaded, Problem } from "../ui/states";
import { hasEnded } from "./journal";
import { Resume } from "./Pause";
import { useWorkflow } from "./view";

type Run = Schemas["RunDetail"];

export function Actions({ run }: { run: Run }) {
  const { may } = useSession();
  const [, navigate] = useLocation();
  const [dialog, open] = useState<"cancel" | "fork" | "resume">();
  const close = () => open(undefined);
  const go = (next: Schemas["RunSummary"]) => {
    close();
    if (next.run_id !== run.run_id) navigate(`/runs/${next.run_id}`);
  };
  const steer = useChange(
    (verb: "pause" | "retry" | "replay") => api.POST(`/api/runs/{id}/${verb}`, ofRun(run.run_id)),
    go,
  );
  const cancel = useChange(() => api.POST("/api/runs/{id}/cancel", ofRun(run.run_id)), go);
  // A child is steered through its root.
  if (run.lineage?.relation === "delegation") return null;
  const isOver = hasEnded(run.status);
  const isPaused = run.status === "paused";
  const isUnfinished = isOver && run.status !== "completed";
  const buttons = [
    ["Pause", Pause, may("pause_run") && !isOver && !isPaused, () => steer.mutate("pause")],
    ["Retry", RotateCw, may("retry_run") && isUnfinished, () => steer.mutate("retry")],
    ["Resume", Play, may("resume_run") && isUnfinished, () => open("resume")],
    ["Replay", Repeat, may("replay_run") && isOver, () => steer.mutate("replay")],
    ["Fork", GitFork, may("fork_run") && (isOver || isPaused), () => open("fork")],
    ["Cancel", Ban, may("cancel_run") && !isOver, () => open("cancel")],
  ] as const;
  return (
    <>
      {buttons.map(
        ([name, Icon, isOffered, act]) =>
          isOffered && (
            <button
              key={name}
              type="button"
              className={name === "Retry" ? "primary" : undefined}
              disabled={steer.isPending}
              onClick={act}
            >
              <Icon />
              {name}
            </button>
          ),
      )}
      {steer.error && (
        <Dialog title={`Cannot ${steer.variables} the run`} onClose={steer.reset}>
          <Problem error={steer.error} />
        </Dialog>
      )}
      {dialog === "cancel" && (
        <Confirm title="Cancel this run?" action="Cancel the run" change={cancel} onClose={close}>
          Its tools are stopped, and it ends. A retry can go on from its last checkpoint.
        </Confirm>
      )}
      {dialog === "resume" && (
        <Dialog title="Resume this run" onClose={close}>
          <p>
            A new run goes on from this one's checkpoint. Unlike a retry, it can have another
            budget, and the bot's new code.
          </p>
          <Resume run={run} onResumed={go} />
        </Dialog>
      )}
      {dialog === "fork" && (
        <Dialog title="Fork this run" onClose={close}>
          <Fork run={run} onForked={go} />
        </Dialog>
      )}
    </>
  );
}

function Fork({ run, onForked }: { run: Run; onForked: (fork: Schemas["RunSummary"]) => void }) {
  const workflow = useWorkflow(run, run.attempts.at(-1));
  const fork = useChange(
    (values: Values) =>
      api.POST("/api/runs/{id}/fork", {
        ...ofRun(run.run_id),
        body: { vars: filled(under("var.", values)), budget: budgetIn(values) },
      }),
    onForked,
  );
  return (
    <Loaded query={workflow}>
      {({ vars, budget }) => (
        <Form onSubmit={fork.mutate}>
          <p>A new run goes on from this one's checkpoint. What you leave empty stays as it is.</p>
          {vars.map((field) => (
            <Typed key={field.name} prefix="var." field={field} blank="Unchanged" />
          ))}
          <BudgetInputs budget={budget} />
          <Problem error={fork.error} />
          <Submit isPending={fork.isPending}>Fork</Submit>
        </Form>
      )}
    </Loaded>
  );
}
