import { render } from "preact";
import { App } from "./App";
import { messageOf, signIn, token } from "./api/client";
import { SignIn } from "./screens/SignIn";
import "./state/theme";
import { sentence } from "./ui/format";

/** The printed link's code leaves the address, and so the history, before it is used. */
async function followLink() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (!code) return;
  location.replace("#/");
  return signIn({ code }).catch((error) => `${sentence(messageOf(error))}.`);
}

const problem = (await followLink()) ?? undefined;
const Console = () => (token.value ? <App /> : <SignIn problem={problem} />);
render(<Console />, document.getElementById("app") as HTMLElement);
// A link that is pasted into an open console loads no new page.
addEventListener("hashchange", () => location.hash.startsWith("#code=") && location.reload());
