// Why a run waits, and the form that lets it go on, made from the question's schema.

import { CirclePause, MessageCircleQuestion } from "lucide-react";
import { Link } from "wouter";
import { api, isRefusal, ofRun, type Schemas } from "../api/client";
import { useChange } from "../api/queries";
import { useSession } from "../api/session";
import { shortId, visible } from "../ui/format";
import { BudgetInputs, budgetIn, Form, Submit, Typed, under, type Values } from "../ui/forms";
import { Problem } from "../ui/states";
import { Fields, Prose, Time } from "../ui/values";

/** What a node without a schema is answered with. */
const FREE_ANSWER = [{ name: "answer", type: "string" }];

export function Pause({ run, isListed }: { run: Schemas["RunSummary"]; isListed?: boolean }) {
  const { may } = useSession();
  const { question, node, instructions, input } = run.pause ?? {};
  const mayResume = may("resume_run") && (question || run.lineage?.relation !== "delegation");
  const title = question ? `${node} asks` : "Paused";
  return (
    <section className="card pause" aria-label={`${title}, in ${run.bot}`}>
      <div className="bar">
        {question ? <MessageCircleQuestion /> : <CirclePause />}
        <h2 className="grow">{visible(title)}</h2>
        {isListed && (
          <>
            <Link href={`/runs/${run.run_id}`}>
              {visible(run.bot)} <span className="mono">{shortId(run.run_id)}</span>
            </Link>
            <span className="note">
              launched <Time at={run.created_at} />
            </span>
          </>
        )}
      </div>
      <div className="padded halves">
        <div className="stack tight">
          <Prose text={instructions} />
          {Object.keys(input ?? {}).length > 0 && (
            <details>
              <summary>Its input</summary>
              <Fields of={input} />
            </details>
          )}
        </div>
        {mayResume && <Resume run={run} />}
      </div>
    </section>
  );
}

/** A run that has ended goes on as a new one, which `onResumed` is given. */
export function Resume({
  run,
  onResumed,
}: {
  run: Schemas["RunSummary"];
  onResumed?: (run: Schemas["RunSummary"]) => void;
}) {
  const { question, fields = [] } = run.pause ?? {};
  const resume = useChange((values: Values) => {
    const code = { force: values.code === "new", frozen: values.code === "original" };
    const body = { ...code, question, answers: under("answer.", values), budget: budgetIn(values) };
    return api.POST("/api/runs/{id}/resume", { ...ofRun(run.run_id), body });
  }, onResumed);
  return (
    <Form onSubmit={resume.mutate}>
      {question ? (
        (fields.length ? fields : FREE_ANSWER).map((field) => (
          <Typed key={field.name} prefix="answer." field={field} required />
        ))
      ) : (
        <details>
          <summary>Change the budget</summary>
          <BudgetInputs />
        </details>
      )}
      {isRefusal(resume.error, "workflow_changed") ? (
        <div className="stack tight" role="alert">
          <strong>The bot was edited since this run began. Which code should it go on with?</strong>
          <div className="row wrap">
            <button type="submit" name="code" value="original">
              Keep the original
            </button>
            <button type="submit" name="code" value="new" className="primary">
              Use the new code
            </button>
          </div>
        </div>
      ) : (
        <>
          <Problem error={resume.error} />
          <Submit isPending={resume.isPending}>{question ? "Answer" : "Resume"}</Submit>
        </>
      )}
    </Form>
  );
}
