// Who is signed in, and what they may do. The server decides both; pages only hide the rest.

import { useQuery } from "@tanstack/react-query";
import { createContext, type ReactNode, use } from "react";
import { SignIn } from "../pages/SignIn";
import { Loaded } from "../ui/states";
import { answer, api, type OperationId, type Schemas } from "./client";

const Session = createContext<{ caller: Schemas["WhoAmI"]; operations: string[] } | null>(null);

/** The tenant that this tab shows, whatever another tab has chosen since. */
let tenant: string | undefined;

api.use({
  onRequest({ request }) {
    if (tenant) request.headers.set("Botferry-Tenant", tenant);
  },
});

export function useSession() {
  const session = use(Session);
  if (!session) throw new Error("nobody is signed in");
  return { ...session.caller, may: (id: OperationId) => session.operations.includes(id) };
}

function rememberTenant(name: string) {
  // biome-ignore lint/suspicious/noDocumentCookie: the Cookie Store API needs HTTPS
  document.cookie = `botferry_tenant=${name}; Path=/; SameSite=Strict${name ? "" : "; Max-Age=0"}`;
}

export function chooseTenant(name: string) {
  rememberTenant(name);
  location.assign("/");
}

export function signIn(token: string) {
  rememberTenant("");
  return api.POST("/api/sign-in", { headers: { Authorization: `Bearer ${token}` } });
}

/** Trades the code of a one-time link, and takes it out of the history. */
async function redeemLink() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (!code) return { isSpent: false };
  history.replaceState(null, "", location.pathname);
  return { isSpent: !(await signIn(code)).response.ok };
}

export function SessionGate({ children }: { children: ReactNode }) {
  const session = useQuery({
    queryKey: ["session"],
    queryFn: async () => ({ ...(await redeemLink()), ...(await answer(api.GET("/api/sign-in"))) }),
  });
  tenant = session.data?.caller?.tenant;
  return (
    <Loaded query={session} quiet>
      {({ caller, operations, isSpent }) =>
        caller ? (
          <Session value={{ caller, operations }}>{children}</Session>
        ) : (
          <SignIn isLinkSpent={isSpent} />
        )
      }
    </Loaded>
  );
}
