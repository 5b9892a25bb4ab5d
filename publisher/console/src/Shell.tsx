// The frame around every page: navigation, the account, and which page an address stands for.

import {
  Bot,
  CalendarClock,
  Inbox as InboxIcon,
  LogOut,
  MailWarning,
  Menu,
  Play,
  ScrollText,
  Server,
  SunMoon,
} from "lucide-react";
import { lazy, Suspense, useEffect, useRef, useState } from "react";
import { Link, Redirect, Route, Switch, useLocation } from "wouter";
import { api, PAGE_ITEMS_MAX } from "./api/client";
import { useChange, usePausedRuns, useRead } from "./api/queries";
import { chooseTenant, useSession } from "./api/session";
import { Audit } from "./pages/Audit";
import { BotPage, Bots } from "./pages/Bots";
import { DeadLetters } from "./pages/DeadLetters";
import { Inbox } from "./pages/Inbox";
import { Launch } from "./pages/Launch";
import { Runs } from "./pages/Runs";
import { SchedulePage, Schedules } from "./pages/Schedules";
import { RunPage } from "./run/RunPage";
import { Brand, Page } from "./ui/layout";
import { Boundary, Empty, Problem, Waiting } from "./ui/states";
import { toggleTheme } from "./ui/theme";

const Fleet = lazy(() => import("./pages/Fleet"));

/** A page exists for those who may use the route that it `needs`. */
const PAGES = [
  { path: "/runs", page: Runs, needs: "list_runs", title: "Runs", Icon: Play },
  { path: "/inbox", page: Inbox, needs: "list_runs", title: "Inbox", Icon: InboxIcon },
  { path: "/bots", page: Bots, needs: "list_bots", title: "Bots", Icon: Bot },
  {
    path: "/schedules",
    page: Schedules,
    needs: "list_schedules",
    title: "Schedules",
    Icon: CalendarClock,
  },
  { path: "/fleet", page: Fleet, needs: "get_rollout", title: "Fleet", Icon: Server },
  {
    path: "/dead-letters",
    page: DeadLetters,
    needs: "list_letters",
    title: "Dead letters",
    Icon: MailWarning,
  },
  { path: "/audit", page: Audit, needs: "list_audit", title: "Audit log", Icon: ScrollText },
  { path: "/launch", page: Launch, needs: "launch_run" },
  { path: "/runs/:id/:tab?", page: RunPage, needs: "get_run" },
  { path: "/bots/:name", page: BotPage, needs: "get_bot" },
  { path: "/schedules/:name", page: SchedulePage, needs: "get_schedule" },
] as const;

export function Shell() {
  const { may } = useSession();
  const [here] = useLocation();
  const [isMenuOpen, setMenuOpen] = useState(false);
  const subject = here.split("/", 3).join("/");
  const shown = useRef(subject);
  useEffect(() => {
    if (shown.current === subject) return;
    shown.current = subject;
    document.getElementById("main")?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [subject]);
  const pages = PAGES.filter((page) => may(page.needs));
  return (
    <div className="shell">
      <a className="skip button" href="#main">
        Skip to the page
      </a>
      <header className="sidebar" data-open={isMenuOpen}>
        <div className="row spread">
          <Brand />
          <button
            type="button"
            className="quiet menu"
            aria-label="Menu"
            aria-expanded={isMenuOpen}
            onClick={() => setMenuOpen(!isMenuOpen)}
          >
            <Menu />
          </button>
        </div>
        <nav aria-label="Pages">
          {pages
            .filter((page) => "title" in page)
            .map(({ path, title, Icon }) => (
              <Link
                key={path}
                href={path}
                aria-current={here.startsWith(path) ? "page" : undefined}
                onClick={() => setMenuOpen(false)}
              >
                <Icon />
                {title}
                {path === "/inbox" && <InboxCount />}
              </Link>
            ))}
        </nav>
        <Account />
      </header>
      <main id="main" tabIndex={-1}>
        <Boundary key={subject}>
          <Suspense fallback={<Waiting />}>
            <Switch>
              {pages.map(({ path, page: Shown }) => (
                <Route key={path} path={path}>
                  <Shown />
                </Route>
              ))}
              <Route path="/">
                <Redirect to="/runs" replace />
              </Route>
              <Route>
                <Page title="Nothing here">
                  <Empty title="There is no such page, or your role may not open it">
                    <Link href="/runs">Back to the runs</Link>
                  </Empty>
                </Page>
              </Route>
            </Switch>
          </Suspense>
        </Boundary>
      </main>
    </div>
  );
}

function InboxCount() {
  const { data, hasNextPage } = usePausedRuns();
  if (!data?.length) return null;
  return <span className="count">{`${data.length}${hasNextPage ? "+" : ""}`}</span>;
}

function Account() {
  const { actor, role, tenant, may } = useSession();
  const signOut = useChange(
    () => api.POST("/api/sign-out"),
    () => chooseTenant(""),
  );
  return (
    <div className="account stack tight">
      {may("list_tenants") && <TenantChoice />}
      <div className="row">
        <div className="grow">
          <div className="clip strong" title={actor}>
            {actor.replace(`token:${tenant}/`, "")}
          </div>
          <div className="clip note">
            {role} · {tenant}
          </div>
        </div>
        <button
          type="button"
          className="quiet"
          aria-label="Switch between light and dark"
          title="Light or dark"
          onClick={toggleTheme}
        >
          <SunMoon />
        </button>
        <button
          type="button"
          className="quiet"
          aria-label="Sign out"
          title="Sign out"
          onClick={() => signOut.mutate()}
        >
          <LogOut />
        </button>
      </div>
      <Problem error={signOut.error} />
    </div>
  );
}

function TenantChoice() {
  const { tenant } = useSession();
  const { data } = useRead(["tenants"], () =>
    api.GET("/api/tenants", { params: { query: { limit: PAGE_ITEMS_MAX } } }),
  );
  if (!data || data.tenants.length < 2) return null;
  return (
    <select
      aria-label="Tenant"
      value={tenant}
      onChange={(event) => chooseTenant(event.target.value)}
    >
      {data.tenants.map(({ name }) => (
        <option key={name}>{name}</option>
      ))}
    </select>
  );
}
