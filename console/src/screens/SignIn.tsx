import { signIn } from "../api/client";
import { Form, Input } from "../ui/controls";
import { Icon } from "../ui/Icon";
import { Note } from "../ui/states";

export function SignIn({ problem }: { problem?: string }) {
  return (
    <main class="sign-in">
      <div class="card padded stack">
        <span class="emblem">
          <Icon name="jar" />
        </span>
        <h1>Sign in to Belljar</h1>
        <p class="muted">
          Open the link that <code>belljar serve</code> printed, or give the server's API key.
        </p>
        {problem && <Note tone="warn">{problem}</Note>}
        <Form action="Sign in" submit={(value) => signIn({ key: value("key") })}>
          <Input
            label="API key"
            name="key"
            type="password"
            required
            hint="It is BELLJAR_API_KEY, or the file api-key in Belljar's state folder."
          />
        </Form>
      </div>
    </main>
  );
}
