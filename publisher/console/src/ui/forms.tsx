// Forms. Values travel as text, which the server converts and checks against the declarations.

import { Search } from "lucide-react";
import { type ComponentProps, type ReactNode, useEffect, useId, useState } from "react";
import type { Schemas } from "../api/client";
import { caps, visible } from "./format";
import { useAddress } from "./hooks";
import { Dialog } from "./layout";
import { Problem } from "./states";

export type Values = Record<string, string>;
type Declared = Schemas["AnswerField"] & Partial<Schemas["DeclaredVar"]>;

/** The values of the controls whose names start with `prefix`, under the rest of their names. */
export function under(prefix: string, values: Values): Values {
  const entries = Object.entries(values).filter(([name]) => name.startsWith(prefix));
  return Object.fromEntries(entries.map(([name, value]) => [name.slice(prefix.length), value]));
}

export function filled(values: Values): Values {
  return Object.fromEntries(Object.entries(values).filter(([, value]) => value));
}

export function Form({
  onSubmit,
  children,
}: {
  onSubmit: (values: Values) => void;
  children: ReactNode;
}) {
  return (
    <form
      className="stack"
      onSubmit={(event) => {
        event.preventDefault();
        const data = new FormData(
          event.currentTarget,
          (event.nativeEvent as SubmitEvent).submitter,
        );
        onSubmit(Object.fromEntries(data) as Values);
      }}
    >
      {children}
    </form>
  );
}

export function Submit({
  isPending,
  danger,
  children,
}: {
  isPending: boolean;
  danger?: boolean;
  children: ReactNode;
}) {
  return (
    <div className="row">
      <button type="submit" className={danger ? "danger" : "primary"} disabled={isPending}>
        {children}
      </button>
    </div>
  );
}

export function Labelled({
  label,
  hint,
  children,
}: {
  label: string;
  hint?: string;
  children: (id: string) => ReactNode;
}) {
  const id = useId();
  return (
    <div className="field">
      <div className="row spread">
        <label htmlFor={id}>{visible(label)}</label>
        {hint && <span className="note clip">{visible(hint)}</span>}
      </div>
      {children(id)}
    </div>
  );
}

export function Input({
  label,
  hint,
  ...input
}: { label: string; hint?: string } & ComponentProps<"input">) {
  return (
    <Labelled label={label} hint={hint}>
      {(id) => <input id={id} autoComplete="off" spellCheck={false} {...input} />}
    </Labelled>
  );
}

export function Check({ children, ...input }: ComponentProps<"input">) {
  return (
    <label className="check">
      <input type="checkbox" {...input} />
      <span>{children}</span>
    </label>
  );
}

/** The control for a var, or for a field of an answer. `blank` says what leaving it empty means. */
export function Typed({
  prefix,
  field,
  blank,
  required,
}: {
  prefix: string;
  field: Declared;
  blank?: string;
  required?: boolean;
}) {
  const placeholder = blank && visible(blank);
  const common = { name: prefix + field.name, required: required && field.type !== "string" };
  const choices =
    field.type === "bool" ? ["true", "false"] : field.type === "string" && field.choices;
  const hint = field.type === "string[]" ? "a list, with commas" : (field.matching ?? field.type);
  const control = (id: string) => {
    if (choices && choices.length > 0) {
      return (
        <select id={id} {...common} required={required}>
          <option value="">{placeholder ?? "Choose…"}</option>
          {choices.map((choice) => (
            <option key={choice} value={choice}>
              {visible(choice)}
            </option>
          ))}
        </select>
      );
    }
    if (field.type === "int" || field.type === "float") {
      return (
        <input
          id={id}
          {...common}
          type="number"
          step={field.type === "int" ? 1 : "any"}
          placeholder={placeholder}
        />
      );
    }
    return (
      <textarea
        id={id}
        {...common}
        required={required && field.type === "json"}
        rows={1}
        placeholder={placeholder}
      />
    );
  };
  return (
    <Labelled label={field.name} hint={hint}>
      {control}
    </Labelled>
  );
}

const CAPS = {
  max_cost_usd: "Cost in USD",
  max_tokens: "Tokens",
  max_duration: "Duration",
  max_iterations: "Iterations",
};

/** Its values are `budgetIn` those of the form. */
export function BudgetInputs({ budget }: { budget?: Record<string, unknown> }) {
  const now = caps(budget);
  return (
    <fieldset>
      <legend>
        Budget <span className="note">(0 removes a cap)</span>
      </legend>
      <div className="pairs">
        {Object.entries(CAPS).map(([name, label]) => (
          <Input
            key={name}
            label={label}
            name={`budget.${name}`}
            placeholder={budget ? (now[name] ?? "No cap") : "Unchanged"}
          />
        ))}
      </div>
    </fieldset>
  );
}

export const budgetIn = (values: Values) => filled(under("budget.", values));

export function Confirm({
  title,
  action,
  change,
  onClose,
  children,
}: {
  title: string;
  action: string;
  change: { mutate: () => void; isPending: boolean; error: Error | null };
  onClose: () => void;
  children: ReactNode;
}) {
  return (
    <Dialog title={title} onClose={onClose}>
      <Form onSubmit={() => change.mutate()}>
        <p>{children}</p>
        <Problem error={change.error} />
        <Submit danger isPending={change.isPending}>
          {action}
        </Submit>
      </Form>
    </Dialog>
  );
}

const TYPING_PAUSE_MS = 300;

/** Edits one parameter of the address. */
export function Filter({ name, label }: { name: string; label: string }) {
  const address = useAddress();
  const [draft, setDraft] = useState<string>();
  useEffect(() => {
    if (draft === undefined) return;
    const timer = setTimeout(() => {
      address.set({ [name]: draft }, true);
      setDraft(undefined);
    }, TYPING_PAUSE_MS);
    return () => clearTimeout(timer);
  }, [draft, name, address]);
  return (
    <div className="filter">
      <Search />
      <input
        type="search"
        aria-label={label}
        placeholder={label}
        value={draft ?? address.get(name) ?? ""}
        onChange={(event) => setDraft(event.target.value)}
      />
    </div>
  );
}
