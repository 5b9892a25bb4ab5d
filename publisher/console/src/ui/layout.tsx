// The boxes that pages are made of.

import { ChevronRight, X } from "lucide-react";
import { type ReactNode, useEffect, useId, useRef } from "react";
import { Link } from "wouter";
import { visible, words } from "./format";

export function Brand() {
  return (
    <span className="brand">
      <img src={`${import.meta.env.BASE_URL}icon.svg`} alt="" width={26} height={26} />
      Botferry
    </span>
  );
}

export function Page({
  title,
  under,
  badges,
  lead,
  actions,
  children,
}: {
  title: string;
  /** The list that this page belongs to, such as `runs`. */
  under?: string;
  badges?: ReactNode;
  lead?: ReactNode;
  actions?: ReactNode;
  children: ReactNode;
}) {
  useEffect(() => {
    document.title = `${visible(title)} · Botferry`;
  }, [title]);
  return (
    <div className="page stack">
      <div className="row spread wrap">
        <div className="heading">
          <div className="row wrap">
            {under && (
              <Link className="crumb" href={`/${under}`}>
                {words(under)}
                <ChevronRight />
              </Link>
            )}
            <h1>{visible(title)}</h1>
            {badges}
          </div>
          {lead && <p className="note">{lead}</p>}
        </div>
        {actions && <div className="row wrap">{actions}</div>}
      </div>
      {children}
    </div>
  );
}

/** `padded` is for anything but a table or a list, which reach the edges. */
export function Card({
  title,
  actions,
  padded,
  children,
}: {
  title?: string;
  actions?: ReactNode;
  padded?: boolean;
  children: ReactNode;
}) {
  return (
    <section className="card" aria-label={title}>
      {(title || actions) && (
        <div className="bar">
          {title && <h2 className="grow">{visible(title)}</h2>}
          {actions}
        </div>
      )}
      {padded ? <div className="padded stack">{children}</div> : children}
    </section>
  );
}

export function Part({ title, children }: { title: string; children: ReactNode }) {
  return (
    <section className="stack tight" aria-label={title}>
      <h3>{title}</h3>
      {children}
    </section>
  );
}

export function Stat({
  name,
  detail,
  children,
}: {
  name: string;
  detail?: ReactNode;
  children: ReactNode;
}) {
  return (
    <section className="stat" aria-label={name}>
      <div className="note">{name}</div>
      <div className="figure">{children}</div>
      <div className="note">{detail}</div>
    </section>
  );
}

/** Open for as long as it is rendered. */
export function Dialog({
  title,
  onClose,
  children,
}: {
  title: string;
  onClose: () => void;
  children: ReactNode;
}) {
  const dialog = useRef<HTMLDialogElement>(null);
  const heading = useId();
  useEffect(() => {
    const opener = document.activeElement as HTMLElement | null;
    dialog.current?.showModal();
    return () => opener?.focus();
  }, []);
  return (
    <dialog ref={dialog} onClose={onClose} aria-labelledby={heading}>
      <div className="bar">
        <h2 id={heading} className="grow">
          {visible(title)}
        </h2>
        <button type="button" className="quiet" aria-label="Close" onClick={onClose}>
          <X />
        </button>
      </div>
      <div className="padded stack">{children}</div>
    </dialog>
  );
}
