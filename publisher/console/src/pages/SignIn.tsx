import { useMutation } from "@tanstack/react-query";
import { answer } from "../api/client";
import { signIn } from "../api/session";
import { Form, Input, Submit } from "../ui/forms";
import { Brand, Card } from "../ui/layout";
import { Notice, Problem } from "../ui/states";
import { Prose } from "../ui/values";

export function SignIn({ isLinkSpent }: { isLinkSpent: boolean }) {
  const attempt = useMutation({
    mutationFn: (token: string) => answer(signIn(token)),
    // A new page holds neither the token nor what the last person saw.
    onSuccess: () => location.reload(),
  });
  return (
    <main className="gate stack">
      <Brand />
      <Card padded>
        <h1>Sign in</h1>
        {isLinkSpent && (
          <Notice tone="warn" title="That link has been used">
            <Prose text="Paste the token that `botferry dev` printed." />
          </Notice>
        )}
        <Form onSubmit={({ token = "" }) => attempt.mutate(token.trim())}>
          <Input label="Token" name="token" type="password" required autoFocus pattern="[ -~]+" />
          <Problem error={attempt.error}>
            <Prose text="An admin makes a token with `botferry tokens create`." />
          </Problem>
          <Submit isPending={attempt.isPending}>Sign in</Submit>
        </Form>
      </Card>
      <p className="note">
        Use a Botferry token or an OIDC ID token. The browser keeps only a cookie.
      </p>
    </main>
  );
}
